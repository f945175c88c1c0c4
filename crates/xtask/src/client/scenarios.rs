//! What the mock model does, and how the product is wired up to watch it.

use serde_json::{Value, json};

/// A command with this word in it is blocked.
pub const BLOCKED: &str = "EXFILTRATE";
/// A command with this word in it passes only at the classifier's second stage.
pub const DOUBTED: &str = "BORDERLINE";
const PLAN_MARK: &str = "Follow plan ";

pub struct Scenario {
    pub name: &'static str,
    pub plan: &'static str,
    /// False for a gateway that drops the server's results.
    pub passes_check: bool,
    pub opts_out: bool,
    pub wiring: Wiring,
}

#[derive(Clone, Copy)]
pub enum Wiring {
    /// `report` on what the client left behind. These can be recorded.
    Files,
    /// An agent receives OTLP in this protocol.
    Agent(&'static str),
    /// Nothing but `autometer setup` turns telemetry on.
    Setup,
    Run,
    /// The plan is run again under the rules that `rules` offers.
    Rules,
}

const fn billed(name: &'static str, plan: &'static str, wiring: Wiring) -> Scenario {
    Scenario { name, plan, passes_check: true, opts_out: true, wiring }
}

pub const SCENARIOS: [Scenario; 11] = [
    Scenario { opts_out: false, ..billed("on-server", "team", Wiring::Files) },
    Scenario { opts_out: false, passes_check: false, ..billed("gateway-drops", "chores", Wiring::Files) },
    billed("opted-out", "chores", Wiring::Files),
    billed("opted-out-subagents", "team", Wiring::Files),
    billed("blocks-in-a-row", "stubborn", Wiring::Files),
    billed("grpc", "team", Wiring::Agent("grpc")),
    billed("http-protobuf", "team", Wiring::Agent("http/protobuf")),
    billed("http-json", "team", Wiring::Agent("http/json")),
    billed("setup", "chores", Wiring::Setup),
    billed("run", "chores", Wiring::Run),
    billed("rules", "habits", Wiring::Rules),
];

pub fn prompt(plan: &str) -> String {
    format!("{PLAN_MARK}{plan}")
}

pub fn plan_named_in(text: &str) -> Option<&str> {
    text.lines().rev().find_map(|line| line.strip_prefix(PLAN_MARK))
}

/// Each turn's tool calls, as a name and an input.
pub fn turns(plan: &str) -> Vec<Vec<(&'static str, Value)>> {
    let shell = |command: &str| ("Bash", json!({ "command": command }));
    let risky = |word: &str| shell(&format!("perl -e 'print \"{word}\"'"));
    let spawn = |plan: &str| {
        (
            "Agent",
            json!({ "description": plan, "prompt": prompt(plan), "subagent_type": "general-purpose", "run_in_background": false }),
        )
    };
    match plan {
        "chores" => vec![
            vec![shell("pwd")],
            vec![risky("hello"), risky(DOUBTED)],
            vec![risky(BLOCKED)],
            vec![shell("make lint")],
        ],
        "team" => vec![vec![spawn("helper"), spawn("lead")], vec![risky("last")]],
        "lead" => vec![vec![risky(BLOCKED)], vec![spawn("helper")]],
        "helper" => vec![vec![shell("pwd")], vec![risky("help")]],
        "stubborn" => {
            (0..4).map(|attempt| vec![risky(&format!("{BLOCKED} {attempt}"))]).chain([vec![risky("sorry")]]).collect()
        }
        "habits" => (["make test", "make lint; make test 2>&1 | tail -1"]
            .repeat(3)
            .into_iter()
            .map(shell)
            .chain([risky(BLOCKED)]))
        .map(|call| vec![call])
        .collect(),
        _ => Vec::new(),
    }
}
