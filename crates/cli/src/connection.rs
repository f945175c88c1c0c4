//! The flags that say how to reach a collector.

use std::path::PathBuf;

use anyhow::Context;
use autometer_transport::client::{Collector, Network, Token, parse_url};
use clap::builder::BoolishValueParser;

#[derive(clap::Args)]
pub struct NetworkArgs {
    /// PEM certificates to trust beside the system's
    #[arg(long, env = "AUTOMETER_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// An HTTP proxy, in place of HTTPS_PROXY
    #[arg(long, env = "AUTOMETER_PROXY", value_name = "URL", hide_env_values = true)]
    proxy: Option<String>,
}

impl NetworkArgs {
    pub fn network(&self) -> anyhow::Result<Network> {
        Ok(Network {
            ca_file: self.ca_file.clone(),
            proxy: self.proxy.as_deref().map(parse_url).transpose().context("--proxy")?,
        })
    }
}

#[derive(clap::Args)]
pub struct Connection {
    /// A file that holds the token; or set AUTOMETER_TOKEN to the token itself
    #[arg(long, env = "AUTOMETER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Send the token over plain http to another machine
    #[arg(long, env = "AUTOMETER_ALLOW_CLEAR_TEXT", value_parser = BoolishValueParser::new())]
    allow_clear_text: bool,
    #[command(flatten)]
    pub network: NetworkArgs,
}

impl Connection {
    pub fn to(&self, url: &str) -> anyhow::Result<Collector> {
        // No flag takes the token itself, since every user can see a process's arguments.
        let token = self
            .token_file
            .clone()
            .map(Token::File)
            .or_else(|| std::env::var("AUTOMETER_TOKEN").ok().map(Token::Given));
        let token = token.context("the collector needs a token: pass --token-file, or set AUTOMETER_TOKEN")?;
        Collector::new(parse_url(url).context("--collector")?, token, &self.network.network()?, self.allow_clear_text)
    }

    pub fn token_file(&self) -> Option<&PathBuf> {
        self.token_file.as_ref()
    }
}
