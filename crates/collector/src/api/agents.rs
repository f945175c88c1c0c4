//! `/api/v1/agents`: the machines that report.

use std::sync::Arc;

use autometer_model::Label;
use autometer_store::{Agent, Health};
use autometer_transport::{Refusal, now};
use axum::{Json, extract::State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    Problem,
    query::{Query, bad},
};
use crate::{App, storage_trouble};

const MAX_LIMIT: usize = 100_000;

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Params {
    /// All of them by default.
    #[param(minimum = 1, maximum = 100_000)]
    pub limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Agents {
    pub agents: Vec<AgentRow>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct AgentRow {
    pub agent_id: Label,
    pub host: Label,
    pub user: Label,
    pub team: Label,
    pub version: Label,
    /// `alive`; `silent` for five minutes; `behind` by five minutes; or `finished`, after `--once`.
    pub status: &'static str,
    #[schema(value_type = String, format = DateTime)]
    pub last_seen: Timestamp,
    pub spooled_bytes: u64,
    pub behind_seconds: u64,
    pub unreadable_lines: u64,
    /// Events that this collector refused, which the agent keeps.
    pub set_aside: u64,
    pub forwarding_drops: u64,
}

/// The agents seen in the last 30 days, those that need attention first
#[utoipa::path(
    get, path = "/api/v1/agents", params(Params, ("team" = Option<String>, Query)),
    responses((status = OK, description = "The agents", body = Agents), (status = "4XX", description = "Refused", body = Problem))
)]
pub(super) async fn agents(State(app): State<Arc<App>>, query: Query<Params>) -> Result<Json<Agents>, Refusal> {
    list(&app, query.only_team()?, query.own.limit.unwrap_or(MAX_LIMIT)).await.map(Json)
}

pub(crate) async fn list(app: &App, team: Option<&Label>, limit: usize) -> Result<Agents, Refusal> {
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(bad("limit", format!("must be between 1 and {MAX_LIMIT}")));
    }
    let row = |(Agent { team, seen_at, heartbeat, .. }, health): (Agent, Health)| AgentRow {
        agent_id: heartbeat.id,
        host: heartbeat.host,
        user: heartbeat.user,
        team,
        version: heartbeat.version,
        status: health.into(),
        last_seen: seen_at.timestamp(),
        spooled_bytes: heartbeat.spooled_bytes,
        behind_seconds: heartbeat.behind_seconds,
        unreadable_lines: heartbeat.unreadable_lines,
        set_aside: heartbeat.set_aside,
        forwarding_drops: heartbeat.forwarding_drops,
    };
    Ok(Agents {
        agents: app.store.agents(team, now(), limit).await.map_err(storage_trouble)?.into_iter().map(row).collect(),
    })
}
