//! `autometer probe`

use std::process::ExitCode;

use anyhow::Context;
use autometer_agent::forward::parse_headers;
use autometer_signals::{
    launch::gateway_of,
    probe::{self, Finding},
};
use autometer_transport::client::{below, describe, parse_url};
use reqwest::{Client, StatusCode, header::HeaderValue};
use serde::Serialize;
use url::Url;

use crate::{
    connection::NetworkArgs,
    service,
    terminal::{self, Format},
};

const COULD_NOT_TELL: u8 = 2;
const MAX_REPLY_BYTES: usize = 1 << 20;
const COST: &str = "This spends a few hundred tokens of the key's account.";

#[derive(clap::Args)]
pub struct Args {
    /// The gateway, as ANTHROPIC_BASE_URL would name it. The key comes from ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN
    url: String,
    /// A gateway can drop the check for one model alone, so test each that is in use
    #[arg(long, env = "ANTHROPIC_MODEL", default_value = "claude-sonnet-5")]
    model: String,
    /// More headers, as name=value with commas between
    #[arg(long, env = "AUTOMETER_PROBE_HEADERS", value_name = "LIST", hide_env_values = true)]
    probe_headers: Option<String>,
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(Serialize)]
struct Outcome {
    gateway: String,
    model: String,
    /// Null when it could not tell.
    passes: Option<bool>,
    cause: Option<Finding>,
    explanation: &'static str,
    attempts: Vec<Attempt>,
    note: &'static str,
}

#[derive(Serialize)]
struct Attempt {
    streaming: bool,
    finding: Finding,
    /// What the gateway or the network said.
    detail: Option<String>,
}

/// Exits with 0 if the gateway passes the check, 1 if it does not, and 2 if that could not be told.
pub fn run(args: &Args) -> ExitCode {
    let shown =
        service::on_one_thread(probe(args)).and_then(|outcome| show(&outcome, args.format).map(|()| outcome.passes));
    let passes = shown.inspect_err(|error| terminal::remark(format_args!("{error:#}"))).ok().flatten();
    ExitCode::from(passes.map_or(COULD_NOT_TELL, |passes| u8::from(!passes)))
}

async fn probe(args: &Args) -> anyhow::Result<Outcome> {
    let gateway = Gateway::new(args)?;
    let attempts = vec![gateway.attempt(false).await, gateway.attempt(true).await];
    let findings = || attempts.iter().map(|attempt| attempt.finding);
    let worst = findings()
        .find(|finding| finding.passes() == Some(false))
        .or(findings().find(|finding| finding.passes().is_none()));
    Ok(Outcome {
        gateway: gateway_of(&args.url).map(|name| name.to_string()).unwrap_or_default(),
        model: args.model.clone(),
        passes: worst.map_or(Some(true), Finding::passes),
        cause: worst,
        explanation: explain(worst.unwrap_or(Finding::Passed)),
        attempts,
        note: COST,
    })
}

struct Gateway<'a> {
    client: Client,
    url: Url,
    model: &'a str,
    /// Gateways quote keys in their errors.
    secrets: Vec<String>,
}

impl<'a> Gateway<'a> {
    fn new(args: &'a Args) -> anyhow::Result<Self> {
        let mut url = parse_url(&args.url)?;
        let base = url.path().trim_end_matches('/').trim_end_matches("/messages").trim_end_matches("/v1").to_owned();
        url.set_path(&base);
        let mut headers =
            parse_headers(args.probe_headers.as_deref().unwrap_or_default()).context("--probe-headers")?;
        let mut secrets: Vec<String> =
            headers.values().filter_map(|value| Some(value.to_str().ok()?.to_owned())).collect();
        secrets.extend(url.password().map(str::to_owned));
        let mut has_key = false;
        for (variable, header, scheme) in
            [("ANTHROPIC_API_KEY", "x-api-key", ""), ("ANTHROPIC_AUTH_TOKEN", "authorization", "Bearer ")]
        {
            let Some(key) = std::env::var(variable).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
            else {
                continue;
            };
            headers.insert(
                header,
                HeaderValue::try_from(format!("{scheme}{key}"))
                    .with_context(|| format!("{variable} is not one line of text"))?,
            );
            secrets.push(key);
            has_key = true;
        }
        anyhow::ensure!(has_key, "set ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN to a key that the gateway takes");
        headers.insert("anthropic-version", HeaderValue::from_static(probe::API_VERSION));

        // A proxy that only the environment names would read the key off a plain connection.
        let network = args.network.network()?;
        let builder = network.client_for(&url)?.default_headers(headers);
        let builder = if network.proxy.is_none() && url.scheme() == "http" { builder.no_proxy() } else { builder };
        Ok(Self { client: builder.build()?, url: below(&url, probe::PATH), model: &args.model, secrets })
    }

    async fn attempt(&self, streaming: bool) -> Attempt {
        let (status, body) = match self.ask(streaming, true, true).await {
            Ok((status, body)) if status.is_success() => {
                return Attempt { streaming, finding: probe::judge(&body), detail: None };
            }
            Ok(refused) => refused,
            Err(error) => {
                return Attempt {
                    streaming,
                    finding: Finding::Unreachable,
                    detail: Some(self.redacted(&describe(error))),
                };
            }
        };
        let message = probe::error_message(&body).unwrap_or_default();
        let works =
            async |beta, field| self.ask(streaming, beta, field).await.is_ok_and(|(status, _)| status.is_success());
        // The same request without the check tells a gateway that refuses the check from one that refuses everything.
        let finding = match status.as_u16() {
            300..400 => Finding::Redirected,
            401 => Finding::BadKey,
            429 | 502..=504 | 529 => Finding::Outage,
            _ if works(false, false).await => {
                match (works(true, false).await, status.is_server_error() && works(true, true).await) {
                    (_, true) => Finding::Outage,
                    (true, false) => Finding::FieldRefused,
                    (false, false) => Finding::BetaRefused,
                }
            }
            400..500 if message.to_lowercase().contains("model") => Finding::UnknownModel,
            400..500 if status == StatusCode::FORBIDDEN || message.to_lowercase().contains("key") => Finding::BadKey,
            500.. => Finding::Outage,
            _ => Finding::NotTheApi,
        };
        Attempt { streaming, finding, detail: Some(self.redacted(format!("{status} {message}").trim())) }
    }

    async fn ask(&self, streaming: bool, with_beta: bool, with_field: bool) -> reqwest::Result<(StatusCode, String)> {
        let request = self.client.post(self.url.clone()).json(&probe::request(self.model, streaming, with_field));
        let mut response =
            if with_beta { request.header("anthropic-beta", probe::BETA) } else { request }.send().await?;
        let mut body = Vec::new();
        while body.len() < MAX_REPLY_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok((response.status(), String::from_utf8_lossy(&body).into_owned()))
    }

    fn redacted(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]")).chars().take(240).collect()
    }
}

fn explain(finding: Finding) -> &'static str {
    match finding {
        Finding::Passed => "The server's verdicts came back, for the right tool calls.",
        Finding::ResultsMissing => {
            "The reply has no `safeguard_results`. Pass the request's `safeguards` and `anthropic-beta`, and the reply's `safeguard_results`, through unchanged."
        }
        Finding::ToolUseIdsRewritten => {
            "The verdicts came back, but the tool-use ids were rewritten, so none matches its call. Keep the ids."
        }
        Finding::FieldRefused => {
            "A request with the `safeguards` field is refused. Allow the field, and forward `anthropic-beta`, without which the API refuses it."
        }
        Finding::BetaRefused => "A request with the check's `anthropic-beta` value is refused. Allow that value.",
        Finding::BadKey => {
            "The key was refused. Set ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN to one that the gateway takes."
        }
        Finding::UnknownModel => "The gateway does not know this model. Name one that it serves with --model.",
        Finding::Outage => "The gateway or the API behind it is failing or overloaded. Try again later.",
        Finding::Unreachable => "The gateway could not be reached.",
        Finding::Redirected => "The address redirects, and the key is never sent elsewhere. Probe the final address.",
        Finding::NotTheApi => "The address does not answer as the Messages API does.",
        Finding::NoToolCall => {
            "The model made no tool call, so there was nothing to check. Try again, or another --model."
        }
        Finding::CheckNotRun => {
            "The results came through, but the server did not judge the call. Try again, or another --model."
        }
    }
}

fn show(outcome: &Outcome, format: Format) -> anyhow::Result<()> {
    if format == Format::Json {
        return terminal::print_json(outcome);
    }
    let Outcome { gateway, model, .. } = outcome;
    let verdict = match outcome.passes {
        Some(true) => format!("Yes: {gateway} passes the server's check for {model}."),
        Some(false) => format!("No: {gateway} breaks the server's check for {model}."),
        None => format!("Could not tell whether {gateway} passes the server's check for {model}."),
    };
    let rows = outcome.attempts.iter().map(|attempt| {
        let finding =
            serde_json::to_value(attempt.finding).unwrap_or_default().as_str().unwrap_or_default().replace('_', " ");
        vec![
            if attempt.streaming { "streaming" } else { "not streaming" }.to_owned(),
            finding,
            attempt.detail.clone().unwrap_or_default(),
        ]
    });
    let (verdict, explanation) = (terminal::wrapped(&verdict), terminal::wrapped(outcome.explanation));
    terminal::print(format_args!("{verdict}\n{explanation}\n\n{}\n\n{COST}", terminal::table(&[], 3, rows).trim_fmt()))
}
