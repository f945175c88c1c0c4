//! The commands for which a rule may be offered: known build tools, asked to build, test or lint.
//!
//! It is a list of what is allowed, because no list of what is dangerous is ever whole.

use super::parse::{Part, leaves_project};

/// Every argument that is not a flag names a task.
const TASK_RUNNERS: &[&str] = &["make", "just", "task", "rake", "mvn", "gradle", "./gradlew", "./mvnw"];
/// The first argument names a task, perhaps after `run`.
const TOOLCHAINS: &[&str] = &["cargo", "go", "npm", "pnpm", "yarn", "dotnet", "swift", "mix", "zig", "bazel"];
/// They do one thing, to the files that they are given.
const CHECKERS: &[&str] = &[
    "black",
    "ctest",
    "eslint",
    "flake8",
    "gofmt",
    "golangci-lint",
    "jest",
    "mypy",
    "phpunit",
    "prettier",
    "pylint",
    "pyright",
    "pytest",
    "rspec",
    "rubocop",
    "ruff",
    "rustfmt",
    "shellcheck",
    "tsc",
    "vitest",
];
const TASKS: &[&str] = &[
    "all",
    "bench",
    "build",
    "check",
    "checks",
    "clippy",
    "compile",
    "coverage",
    "doc",
    "docs",
    "e2e",
    "fmt",
    "format",
    "integration",
    "lint",
    "nextest",
    "spec",
    "test",
    "tests",
    "type",
    "typecheck",
    "types",
    "unit",
    "verify",
    "vet",
];
const DANGERS: &[&str] = &[
    "basetemp", "clean", "clear", "config", "delete", "deploy", "destroy", "drop", "eval", "exec", "host", "install",
    "migrat", "prod", "prune", "publish", "purge", "push", "registry", "remote", "remove", "reset", "rm", "shell",
    "source", "staging", "sudo", "toolexec", "upload", "url", "vettool", "wipe",
];
/// Commands that no built-in rule of the client allows.
const ALWAYS_CHECKED: &[&str] = &[
    "aws",
    "bash",
    "chmod",
    "curl",
    "docker",
    "kubectl",
    "make",
    "node",
    "npm",
    "python",
    "python3",
    "scp",
    "sh",
    "ssh",
    "sudo",
    "terraform",
    "wget",
];

/// A quick test that spares most commands the parser.
pub(super) fn names_known_tool(command: &str) -> bool {
    let mut words = command.split(|character: char| character.is_whitespace() || ";&|".contains(character));
    words.any(|word| [TASK_RUNNERS, TOOLCHAINS, CHECKERS].iter().any(|tools| tools.contains(&word)))
}

pub(super) fn may_be_allowed(part: &Part) -> bool {
    let Some((program, arguments)) = part.0.split_first() else { return false };
    let program = program.as_str();
    let mut plain = arguments.iter().map(String::as_str).filter(|word| !word.starts_with('-'));
    let asks_for_safe_task = if TASK_RUNNERS.contains(&program) {
        plain.clone().next().is_some() && plain.all(is_safe_task)
    } else if TOOLCHAINS.contains(&program) {
        let runs_script =
            matches!(program, "npm" | "pnpm" | "yarn") && arguments.first().is_some_and(|word| word == "run");
        arguments.get(usize::from(runs_script)).is_some_and(|task| is_safe_task(task))
    } else {
        CHECKERS.contains(&program)
    };
    asks_for_safe_task && arguments.iter().all(|word| is_harmless(word))
}

pub(super) fn is_surely_checked(part: &Part) -> bool {
    let removes_outside = part.0[0] == "rm" && part.0.iter().any(|word| leaves_project(word));
    let pushes = part.0.starts_with(&["git".to_owned(), "push".to_owned()]);
    removes_outside
        || pushes
        || (ALWAYS_CHECKED.contains(&part.0[0].as_str())
            && part.0.len() > 1
            && !may_be_allowed(part)
            && !part.text().contains("-version"))
}

fn is_safe_task(task: &str) -> bool {
    task.split(['-', '_', ':']).all(|word| TASKS.contains(&word))
}

fn is_harmless(word: &str) -> bool {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:=,+".contains(&byte));
    let lower = word.to_ascii_lowercase();
    let mut pieces = lower.split(|character: char| !character.is_ascii_alphanumeric());
    let sets_variable = word.contains('=') && !word.starts_with('-');
    is_plain
        && !sets_variable
        && !word.contains("://")
        && !leaves_project(word)
        && !pieces.any(|piece| DANGERS.iter().any(|danger| piece.starts_with(danger)))
}
