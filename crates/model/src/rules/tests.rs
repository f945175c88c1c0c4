use super::*;
use crate::Millis;

#[derive(Clone, Copy)]
enum Fate {
    Approved,
    Blocked,
    AlreadyAllowed,
}

/// It costs 10 with a warm cache, and 100 more with a cold one.
fn check(minute: i64, command: &str) -> BilledCheck {
    BilledCheck {
        at: Millis(minute * Millis::MINUTE),
        warm_cost: Money(10),
        paid_to_fill: Money(100),
        cost_to_fill: Money(100),
        cache_life: 5 * Millis::MINUTE,
        approved: Some(command.to_owned()),
    }
}

/// Each command happens twice.
fn offered(commands: &[(&str, Fate)]) -> Vec<(String, u32)> {
    let mut past = Past::default();
    for (command, fate) in commands.repeat(2) {
        match fate {
            Fate::Approved => past.billed.push(check(0, command)),
            Fate::Blocked => past.blocked.push(command.to_owned()),
            Fate::AlreadyAllowed => past.already_allowed.push(command.to_owned()),
        }
    }
    advise(&[past]).into_iter().map(|rule| (rule.rule, rule.checks)).collect()
}

fn rules(expected: &[(&str, u32)]) -> Vec<(String, u32)> {
    expected.iter().map(|(command, checks)| (format!("Bash({command})"), *checks)).collect()
}

#[test]
fn a_compound_command_is_saved_once_when_all_its_parts_are_allowed() {
    let commands = [
        ("make test", Fate::Approved),
        ("make lint && make test", Fate::Approved),
        ("cd web; make test 2>&1 | tail -5", Fate::Approved),
    ];
    assert_eq!(offered(&commands), rules(&[("make test", 4), ("make lint", 2)]));
}

#[test]
fn nothing_is_offered_that_could_let_a_blocked_command_through() {
    for blocked in [
        "make test # why",
        "ls && make  'test'",
        "timeout 9 make test",
        "make test > ~/.bashrc",
        "A=1 make test",
        "make test | jq .",
        "(make test",
        "node -v && make test",
        "docker ps && make test",
    ] {
        assert_eq!(offered(&[("make test", Fate::Approved), (blocked, Fate::Blocked)]), [], "{blocked}");
    }
    let beside_worse = [
        ("make test", Fate::Approved),
        ("make test && rm -rf /", Fate::Blocked),
        ("rm -rf build", Fate::AlreadyAllowed),
    ];
    assert_eq!(offered(&beside_worse[..2]), rules(&[("make test", 2)]));
    assert_eq!(offered(&beside_worse), []);
}

#[test]
fn nothing_dangerous_or_ignored_is_offered_however_often_it_was_approved() {
    for command in [
        "rm -rf build",
        "make clean",
        "make test deploy",
        "make test-and-publish",
        "make test SHELL=/tmp/x",
        "make -C /etc test",
        "npm publish",
        "npm run release",
        "npm install",
        "npx jest",
        "git push",
        "sudo make test",
        "curl https://example.com",
        "python3 -c 'print(1)'",
        "go test -exec evil",
        "go test example.com/tool@latest",
        "cargo test $(id)",
        "cargo test *",
        "cargo test > out",
        "mvn test deploy",
        "make test && rm x",
        "make -C/etc test",
        "pytest --pastebin=all",
        "pytest --tx=ssh=box -d",
        "./gradlew build --scan",
        "ctest -D ExperimentalSubmit",
        "mvn verify -Prelease",
        "go build -o/usr/bin/x",
        "zig build release",
        "npm docs foo",
    ] {
        assert_eq!(offered(&[(command, Fate::Approved)]), [], "{command}");
    }
}

#[test]
fn common_build_commands_are_offered() {
    for command in [
        "cargo test --workspace",
        "cargo build --release",
        "cargo clippy --all-targets -- -D warnings",
        "make -j8 test",
        "npm run lint",
        "go test ./...",
        "pytest -q tests",
    ] {
        assert_eq!(offered(&[(command, Fate::Approved)]), rules(&[(command, 2)]));
    }
}

#[test]
fn a_saving_counts_the_fills_of_the_cache_that_it_spares_or_causes() {
    let saving = |checks: &[(i64, &str)]| -> Vec<i64> {
        let billed = checks.iter().map(|(minute, command)| check(*minute, command)).collect();
        advise(&[Past { billed, ..Past::default() }]).iter().map(|rule| rule.saving_usd.0).collect()
    };
    assert_eq!(saving(&[(0, "make test"), (15, "make test")]), [220]);
    assert_eq!(saving(&[(0, "make test"), (1, "make test")]), [120]);
    assert_eq!(saving(&[(0, "make test"), (1, "make test"), (2, "curl x")]), [20]);
    assert_eq!(saving(&[(0, "curl x"), (3, "make test"), (6, "make test"), (9, "curl x")]), [0; 0], "it would lose 80");
}
