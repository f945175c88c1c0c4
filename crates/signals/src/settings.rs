//! The client's `settings.json`: its variables and its session-start hooks, edited with the layout kept.

use std::path::{Path, PathBuf};

use jsonc_parser::{
    ParseOptions,
    cst::{CstNode, CstObject, CstRootNode},
    json,
};
use serde_json::Value;

use crate::{files, telemetry::Variables};

const MANAGED_DIR: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/ClaudeCode" } else { "/etc/claude-code" };

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not valid JSON: {0}")]
    Syntax(String),
    #[error("{0} has the wrong type")]
    Shape(&'static str),
}

pub fn user_path(claude_dir: &Path) -> PathBuf {
    claude_dir.join("settings.json")
}

/// What a settings file sets; nothing if it is missing or cannot be read.
pub fn variables_in(path: &Path) -> Variables {
    let settings = files::read_text(path).ok().and_then(|text| Settings::parse(&text).ok());
    settings.map(|settings| settings.variables()).unwrap_or_default()
}

/// The settings of the machine's administrator, weakest first. They override the user's and the shell.
pub fn managed_paths() -> Vec<PathBuf> {
    let fragments =
        std::fs::read_dir(Path::new(MANAGED_DIR).join("managed-settings.d")).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = fragments.map(|entry| entry.path()).collect();
    paths.sort();
    paths.insert(0, Path::new(MANAGED_DIR).join("managed-settings.json"));
    paths
}

pub fn managed_variables() -> Variables {
    managed_paths().iter().fold(Variables::default(), |so_far, path| so_far.overridden_by(&variables_in(path)))
}

/// The settings that allow these rules.
pub fn allow_rules_block<'a>(rules: impl Iterator<Item = &'a str>) -> Value {
    serde_json::json!({ "permissions": { "allow": rules.collect::<Vec<_>>() } })
}

pub struct Settings {
    document: CstRootNode,
    root: CstObject,
}

impl Settings {
    /// Empty text is empty settings.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = if text.trim().is_empty() { "{}\n" } else { text };
        let syntax = |error: jsonc_parser::errors::ParseError| Error::Syntax(error.to_string());
        let options = ParseOptions {
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            ..ParseOptions::default()
        };
        let document = CstRootNode::parse(text, &options).map_err(syntax)?;
        Ok(Self { root: document.object_value_or_create().ok_or(Error::Shape("its top level"))?, document })
    }

    pub fn text(&self) -> String {
        self.document.to_string()
    }

    /// What it means, whatever its layout.
    pub fn value(&self) -> Value {
        self.root.to_serde_value().unwrap_or_default()
    }

    pub fn variables(&self) -> Variables {
        let Value::Object(env) = self.value()["env"].take() else { return Variables::default() };
        env.into_iter()
            .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
            .collect()
    }

    /// `None` removes the variable, and `env` with it if it was the last.
    pub fn set_variable(&self, name: &str, value: Option<&str>) -> Result<(), Error> {
        let env = self.root.object_value_or_create("env").ok_or(Error::Shape("`env`"))?;
        match (env.get(name), value) {
            (Some(property), Some(value)) => property.set_value(value.into()),
            (None, Some(value)) => drop(env.append(name, value.into())),
            (property, None) => property.into_iter().for_each(|property| property.remove()),
        }
        remove_if_empty(&self.root, "env");
        Ok(())
    }

    pub fn start_hooks(&self) -> Vec<String> {
        let settings = self.value();
        let groups = settings["hooks"]["SessionStart"].as_array().into_iter().flatten();
        let hooks = groups.flat_map(|group| group["hooks"].as_array().into_iter().flatten());
        hooks.filter_map(|hook| Some(hook["command"].as_str()?.to_owned())).collect()
    }

    pub fn add_start_hook(&self, command: &str) -> Result<(), Error> {
        let hooks = self.root.object_value_or_create("hooks").ok_or(Error::Shape("`hooks`"))?;
        let groups = hooks.array_value_or_create("SessionStart").ok_or(Error::Shape("`hooks.SessionStart`"))?;
        groups.append(json!({ "hooks": [{ "type": "command", "command": command, "timeout": 5 }] }));
        Ok(())
    }

    /// Also removes whatever that leaves empty.
    pub fn remove_start_hooks(&self, is_ours: impl Fn(&str) -> bool) {
        let Some(hooks) = self.root.object_value("hooks") else { return };
        let groups = hooks.array_value("SessionStart").map(|groups| groups.elements()).unwrap_or_default();
        let runs_ours =
            |hook: &CstNode| hook.to_serde_value().is_some_and(|hook| hook["command"].as_str().is_some_and(&is_ours));
        for group in groups {
            let members = group.as_object().and_then(|group| group.array_value("hooks")).map(|list| list.elements());
            let (ours, others): (Vec<_>, Vec<_>) = members.unwrap_or_default().into_iter().partition(runs_ours);
            if others.is_empty() && !ours.is_empty() {
                group.remove();
                remove_if_empty(&hooks, "SessionStart");
                remove_if_empty(&self.root, "hooks");
            } else {
                ours.into_iter().for_each(CstNode::remove);
            }
        }
    }
}

fn remove_if_empty(parent: &CstObject, name: &str) {
    let is_empty = parent.object_value(name).is_some_and(|object| object.properties().is_empty())
        || parent.array_value(name).is_some_and(|array| array.elements().is_empty());
    parent.get(name).filter(|_| is_empty).into_iter().for_each(|property| property.remove());
}
