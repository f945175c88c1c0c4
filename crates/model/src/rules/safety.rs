//! The commands for which a rule may be offered: known build tools, asked to build, test or lint.
//!
//! It is a list of what is allowed, because no list of what is dangerous is ever whole.

use super::parse::{Part, leaves_project};

/// Every argument that is not a flag names a task.
const TASK_RUNNERS: &str = "./gradlew ./mvnw gradle just make mvn rake task zig";
/// The first argument names a task, perhaps after `run`.
const TOOLCHAINS: &str = "bazel cargo dotnet go mix npm pnpm swift yarn";
/// They do one thing, to the files that they are given.
const CHECKERS: &str = "black ctest eslint flake8 gofmt golangci-lint jest mypy phpunit prettier pylint pyright \
    pytest rspec rubocop ruff rustfmt shellcheck tsc vitest";
const TASKS: &str = "all bench build check checks clippy compile coverage doc docs e2e fmt format integration lint \
    nextest spec test tests type typecheck types unit verify vet";
/// They choose what to build or test, or how much to print. Each may have a number or `=value` after it.
const FLAGS: &str = "-- -count -cover -j -k -l -n -p -q -qq -race -run -s -short -timeout -v -vv -x -xq -xvs --all \
    --all-features --all-targets --bin --bins --check --ci --color --coverage --doc --exact --features --fix --frozen \
    --jobs --lf --lib --locked --max-warnings --maxfail --no-default-features --no-deps --no-fail-fast --no-header \
    --nocapture --noEmit --offline --output-on-failure --package --quiet --release --run --runInBand --silent \
    --strict --tb --test --tests --verbose --workspace --write";
/// A second guard, for the names of tests, packages and subcommands.
const DANGERS: &str = "clean clear config delete deploy destroy drop eval exec host install migrat prod prune publish \
    purge push registry remote remove reset rm shell source staging sudo upload url wipe";
/// Programs that the client checks, unless they are only asked to look.
const ALWAYS_CHECKED: &str =
    "aws bash chmod curl docker kubectl make node npm python python3 scp sh ssh sudo terraform wget";
const LOOKS: &str = "-V -h -v -version --help --version describe get help images info inspect list logs ls ps show \
    version view";

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// A quick test that spares most commands the parser.
pub(super) fn names_known_tool(command: &str) -> bool {
    let mut words = command.split(|character: char| character.is_whitespace() || ";&|".contains(character));
    words.any(|word| [TASK_RUNNERS, TOOLCHAINS, CHECKERS].iter().any(|tools| lists(tools, word)))
}

pub(super) fn may_be_allowed(part: &Part) -> bool {
    let Some((program, arguments)) = part.0.split_first() else { return false };
    let (flags, plain): (Vec<&str>, Vec<&str>) =
        arguments.iter().map(String::as_str).partition(|word| word.starts_with('-'));
    let asks_for_safe_task = match (program.as_str(), arguments) {
        ("npm" | "pnpm" | "yarn", [run, script, ..]) if run == "run" => is_safe_task(script),
        // It opens a package's web page.
        ("npm" | "pnpm", [task, ..]) if task.starts_with("doc") => false,
        (_, [task, ..]) if lists(TOOLCHAINS, program) => is_safe_task(task),
        _ if lists(TASK_RUNNERS, program) => !plain.is_empty() && plain.iter().all(|task| is_safe_task(task)),
        _ => lists(CHECKERS, program),
    };
    asks_for_safe_task
        && flags.iter().all(|flag| is_safe_flag(program, flag))
        && arguments.iter().all(|word| is_harmless(word))
}

pub(super) fn is_surely_checked(part: &Part) -> bool {
    match &part.0[..] {
        [rm, paths @ ..] if rm == "rm" => paths.iter().any(|path| leaves_project(path)),
        [git, verb, ..] if git == "git" => verb == "push",
        [program, first, ..] => lists(ALWAYS_CHECKED, program) && !lists(LOOKS, first) && !may_be_allowed(part),
        _ => false,
    }
}

/// The start that a rule with a wildcard would have: the program, and for git its verb.
pub(super) fn kind(part: &Part) -> &[String] {
    &part.0[..part.0.len().min(if part.0[0] == "git" { 2 } else { 1 })]
}

fn is_safe_task(task: &str) -> bool {
    task.split(['-', '_', ':']).all(|word| lists(TASKS, word))
}

fn is_safe_flag(program: &str, flag: &str) -> bool {
    let name = flag.split('=').next().unwrap_or_default().trim_end_matches(|letter: char| letter.is_ascii_digit());
    lists(FLAGS, name) || (program, flag) == ("cargo", "-D")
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
        && !pieces.any(|piece| DANGERS.split(' ').any(|danger| piece.starts_with(danger)))
}
