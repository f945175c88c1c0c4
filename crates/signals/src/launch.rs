//! What the client's environment says when it starts: its gateway, the opt-out variables, the CI job.
//!
//! The session-start hook appends each launch to a file in the Claude folder, which is then read like a transcript.

use std::path::{Path, PathBuf};

use autometer_model::{
    Label, Millis, Sightings,
    event::{Attribute, Event, Tag},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::transcript::Outcome;

/// The variable that picks each provider, and the one that then holds its address.
const PROVIDERS: [(&str, &str); 3] = [
    ("CLAUDE_CODE_USE_BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL"),
    ("CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_BASE_URL"),
    ("CLAUDE_CODE_USE_FOUNDRY", "ANTHROPIC_FOUNDRY_BASE_URL"),
];

/// For each CI system, the variables that together name a job and stay the same from run to run.
const JOBS: [&[&str]; 7] = [
    &["AUTOMETER_JOB"],
    &["GITHUB_REPOSITORY", "GITHUB_WORKFLOW", "GITHUB_JOB"],
    &["CI_PROJECT_PATH", "CI_JOB_NAME"],
    &["BUILDKITE_PIPELINE_SLUG", "BUILDKITE_LABEL"],
    &["CIRCLE_PROJECT_REPONAME", "CIRCLE_JOB"],
    &["BUILD_DEFINITIONNAME", "SYSTEM_JOBDISPLAYNAME"],
    &["JOB_NAME"],
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub gateway: Option<Label>,
    pub opted_out: bool,
    pub job: Option<Label>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "autometer-launch", rename_all = "camelCase")]
struct Record {
    session_id: Label,
    timestamp: Timestamp,
    #[serde(flatten)]
    launch: Launch,
}

impl Launch {
    pub(crate) const ROW_TYPE: &str = "autometer-launch";

    pub fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let switch = |name: &str| variable(name).and_then(|value| crate::telemetry::switch(&value));
        let address = PROVIDERS
            .iter()
            .find(|(picks, _)| switch(picks) == Some(true))
            .map_or("ANTHROPIC_BASE_URL", |provider| provider.1);
        let job = JOBS.iter().find_map(|names| {
            let parts: Vec<_> = names.iter().filter_map(|name| variable(name)).collect();
            Label::some(&parts.join("/"))
        });
        Self {
            gateway: variable(address).map_or(Some(Label::constant(Tag::DIRECT)), |url| gateway_of(&url)),
            opted_out: switch("CLAUDE_CODE_AUTO_MODE_SERVER") == Some(false)
                || switch("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS") == Some(true),
            job,
        }
    }

    pub fn events(&self, at: Millis) -> impl Iterator<Item = Event> {
        let gateway = self.gateway.as_ref().map(|gateway| Tag::event(Attribute::Gateway, gateway, at));
        let job = self.job.as_ref().map(|job| Tag::event(Attribute::Job, job, at));
        let tags = [gateway, job, Some(Tag::flag(Attribute::OptOut, self.opted_out, at))].into_iter().flatten();
        // A session can be resumed with other variables, and later with the first ones again.
        tags.map(move |tag| Event { key: tag.key.and_number(at.0), ..tag })
    }

    /// The line to append for the session that the hook's input names.
    pub fn line(self, hook_input: &[u8], now: Timestamp) -> Option<Vec<u8>> {
        #[derive(Deserialize)]
        struct HookInput {
            session_id: Label,
        }
        let HookInput { session_id } = serde_json::from_slice(hook_input).ok()?;
        let mut line = serde_json::to_vec(&Record { session_id, timestamp: now, launch: self }).ok()?;
        line.push(b'\n');
        Some(line)
    }

    pub(crate) fn read(line: &[u8], sightings: &mut Sightings) -> Outcome {
        let Ok(Record { session_id, timestamp, launch }) = serde_json::from_slice(line) else {
            return Outcome::Corrupt;
        };
        launch.events(timestamp.into()).for_each(|event| sightings.add(&session_id, event));
        Outcome::Read
    }

    pub fn log_path(claude_dir: &Path) -> PathBuf {
        claude_dir.join("autometer").join("launches.jsonl")
    }
}

/// The `host[:port]` of an address, and nothing else of it: its user info and path may hold a key.
pub fn gateway_of(address: &str) -> Option<Label> {
    let address = address.trim();
    let url =
        if address.contains("://") { Url::parse(address) } else { Url::parse(&format!("gateway://{address}")) }.ok()?;
    // A password with an unescaped `/`, `?` or `#` makes part of itself look like the host.
    if url[url::Position::BeforePath..].contains('@') {
        return None;
    }
    match (url.host_str()?.to_ascii_lowercase(), url.port()) {
        (host, None) if host == "api.anthropic.com" => Some(Label::constant(Tag::DIRECT)),
        (host, None) => Label::some(&host),
        (host, Some(port)) => Label::some(&format!("{host}:{port}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(variables: &[(&str, &str)]) -> Launch {
        Launch::from_environment(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn only_the_host_and_port_of_a_gateway_are_kept() {
        let gateway = |url| gateway_of(url).map(|label| label.to_string());
        assert_eq!(
            gateway("https://user:secret@LLM.example:8443/key/secret?x=secret").as_deref(),
            Some("llm.example:8443")
        );
        assert_eq!(gateway("[::1]:4000").as_deref(), Some("[::1]:4000"));
        assert_eq!(gateway("https://api.anthropic.com").as_deref(), Some("direct"));
        assert_eq!(gateway("https://secret/more@llm.example"), None);
    }

    #[test]
    fn the_environment_gives_the_providers_gateway_the_opt_out_and_the_job() {
        let expected =
            Launch { gateway: Some("foundry.example".into()), opted_out: true, job: Some("acme/app/review".into()) };
        let variables = [
            ("ANTHROPIC_BASE_URL", "https://unused.example"),
            ("CLAUDE_CODE_USE_FOUNDRY", "1"),
            ("ANTHROPIC_FOUNDRY_BASE_URL", "https://foundry.example"),
            ("CLAUDE_CODE_AUTO_MODE_SERVER", "0"),
            ("CI_PROJECT_PATH", "acme/app"),
            ("CI_JOB_NAME", "review"),
        ];
        assert_eq!(launch(&variables), expected);
        assert_eq!(launch(&[]), Launch { gateway: Some("direct".into()), ..Launch::default() });
    }
}
