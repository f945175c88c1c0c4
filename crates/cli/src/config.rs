//! The configuration file. Its plain keys are the defaults of the flags with those names, so a flag beats a
//! variable and a variable beats the file; its sections are the fold's [`Settings`].

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use autometer_model::Settings;
use autometer_signals::files;
use clap::{Command, Parser};
use serde_json::Value as Json;
use toml::{Table, Value};

pub fn parse<Cli: Parser>() -> anyhow::Result<(Cli, Settings)> {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let (mut command, mut settings) = (Cli::command(), Settings::default());
    if let Some(path) = named_file(&arguments) {
        (command, settings) = load(&path, command).with_context(|| format!("cannot use {}", path.display()))?;
    }
    let cli = Cli::from_arg_matches(&without_empty_variables(command).get_matches_from(arguments))
        .unwrap_or_else(|error| error.exit());
    Ok((cli, settings))
}

/// CI systems give a missing secret as an empty variable.
fn without_empty_variables(command: Command) -> Command {
    let command = command.mut_args(|argument| {
        let is_empty = argument.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
        if is_empty { argument.env(None) } else { argument }
    });
    command.mut_subcommands(without_empty_variables)
}

/// The file is needed before the flags can be parsed.
fn named_file(arguments: &[OsString]) -> Option<PathBuf> {
    let mut own = arguments.iter().take_while(|argument| *argument != "--");
    let joined = own.clone().find_map(|argument| argument.to_str()?.strip_prefix("--config=")).map(OsString::from);
    let apart = own.find(|argument| *argument == "--config").and_then(|_| own.next().cloned());
    joined.or(apart).or_else(|| std::env::var_os("AUTOMETER_CONFIG")).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn load(path: &Path, mut command: Command) -> anyhow::Result<(Command, Settings)> {
    let text = files::read_text(path)?;
    // The parser's own message quotes the line, which may hold the database's password.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line =
            text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("line {line}: {}", error.message())
    })?;
    let (sections, flags): (Table, Table) =
        table.into_iter().partition(|(key, _)| Settings::SECTIONS.contains(&key.as_str()));
    for (key, value) in flags {
        let values = match value {
            Value::Array(items) => items.into_iter().map(scalar).collect(),
            value => scalar(value).map(|text| vec![text]),
        };
        let values = values
            .with_context(|| format!("[{key}] is not a section; the sections are {}", Settings::SECTIONS.join(", ")))?;
        let mut is_known = false;
        command = with_default(command, &key.replace('_', "-"), &values, &mut is_known);
        if !is_known {
            bail!(
                "`{key}` is not a setting; the settings are the flags in `autometer COMMAND --help` that have a variable"
            );
        }
    }
    let settings: Settings = serde_path_to_error::deserialize(to_json(Value::Table(sections)))?;
    settings.validate().map_err(|problem| anyhow!(problem))?;
    Ok((command, settings))
}

/// Only the flags that have a variable are settings. The others say what to do this once.
fn with_default(command: Command, flag: &str, values: &[String], is_known: &mut bool) -> Command {
    let command = command.mut_args(|argument| {
        let is_it = argument.get_long() == Some(flag) && argument.get_env().is_some();
        *is_known |= is_it;
        if !is_it {
            return argument;
        }
        let shows_a_value = argument.get_action().takes_values();
        argument.default_values(values.to_vec()).hide_default_value(shows_a_value).required(false)
    });
    command.mut_subcommands(|subcommand| with_default(subcommand, flag, values, is_known))
}

fn scalar(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Array(_) | Value::Table(_) => None,
        Value::Datetime(date) => Some(date.to_string()),
        other => Some(other.to_string()),
    }
}

/// So that a date reads the same with and without quotes.
fn to_json(value: Value) -> Json {
    match value {
        Value::Datetime(date) => date.to_string().into(),
        Value::Array(items) => items.into_iter().map(to_json).collect(),
        Value::Table(table) => table.into_iter().map(|(key, value)| (key, to_json(value))).collect(),
        other => serde_json::to_value(other).unwrap_or_default(),
    }
}
