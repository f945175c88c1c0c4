//! `autometer rules`

use std::path::PathBuf;

use autometer_model::{
    Charged, Money, Settings,
    fold::{Folded, Judge, Verdict},
    rules::{Fate, advise},
    view::counted,
};
use autometer_signals::{files, settings::allow_rules_block, transcript::Command};
use foldhash::HashMap;
use serde_json::json;

use crate::{
    history,
    terminal::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    /// Transcripts or folders of them [default: your Claude folder]
    paths: Vec<PathBuf>,
    #[arg(long, default_value = "table")]
    format: Format,
}

pub fn run(args: &Args, settings: &Settings) -> anyhow::Result<()> {
    let found = history::find(&args.paths, &history::default_roots(&files::claude_dirs()))?;
    let keep = |folded: Folded, commands: &[Command]| fates(&folded, commands, settings);
    let history = history::Reader { settings, wants_commands: true, keep }.read(found);
    // A block in a file that was not read could bar a rule.
    if let Some((path, why)) = history.unreadable_files.first() {
        anyhow::bail!("cannot read {}: {why}", path.display());
    }
    let rules = advise(history.sessions.iter().flatten().map(|(command, fate)| (command.as_str(), *fate)));
    let block = allow_rules_block(rules.iter().map(|rule| rule.rule.as_str()));
    if args.format == Format::Json {
        return terminal::print_json(&json!({ "rules": rules, "settings": block }));
    }
    let billed = history.sessions.iter().flatten().filter(|(_, fate)| matches!(fate, Fate::Approved(_))).count() as i64;
    if rules.is_empty() {
        let searched = format!(
            "{} in {}",
            counted(billed, "billed shell command"),
            counted(history.sessions.len() as i64, "session")
        );
        return terminal::print(terminal::wrapped(&format!(
            "No rule to offer: none of {searched} was both repeated and safe to allow."
        )));
    }
    let (checks, saving) = (
        rules.iter().map(|rule| i64::from(rule.checks)).sum(),
        Money(rules.iter().map(|rule| rule.saving_usd.0).sum()),
    );
    let rows = rules.iter().map(|rule| vec![rule.rule.clone(), rule.checks.to_string(), rule.saving_usd.to_string()]);
    let caution = "A rule switches the safety check off for that command, whatever its Makefile or tests come to do. \
        Nothing was changed. If you agree, merge this into the project's .claude/settings.json:";
    terminal::print(format_args!(
        "These rules would have removed {} and saved {saving}.\n\n{}\n\n{}\n\n{}",
        counted(checks, "billed check"),
        terminal::table(&["Rule", "Checks", "Saving"], 1, rows).trim_fmt(),
        terminal::wrapped(caution),
        serde_json::to_string_pretty(&block)?
    ))
}

fn fates(folded: &Folded, commands: &[Command], settings: &Settings) -> Vec<(String, Fate)> {
    let mut texts: HashMap<_, &str> = commands.iter().map(|command| (command.action, command.text.as_str())).collect();
    let mut fates = Vec::new();
    for check in &folded.checks {
        let Some(text) = check.action.and_then(|action| texts.remove(&action)) else { continue };
        let saving =
            || if folded.session.charged == Charged::No { Money(0) } else { folded.saving(check, &settings.prices) };
        match (check.judge, check.verdict) {
            (_, Verdict::Block) => fates.push((text.to_owned(), Fate::Blocked)),
            (Judge::Billed, Verdict::Allow) => fates.push((text.to_owned(), Fate::Approved(saving()))),
            _ => {}
        }
    }
    for command in commands {
        if command.was_refused {
            fates.push((command.text.clone(), Fate::Blocked));
        } else if command.was_settled_by_rule && texts.contains_key(&command.action) {
            fates.push((command.text.clone(), Fate::AlreadyAllowed));
        }
    }
    fates
}
