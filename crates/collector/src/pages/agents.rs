//! The machines that report, those that need attention first.

use std::sync::Arc;

use askama::Template;
use autometer_model::view::{counted, grouped};
use autometer_store::{AgentCounts, Health};
use autometer_transport::now;
use axum::{extract::State, response::Response};
use serde::de::IgnoredAny;

use super::frame::Frame;
use crate::{
    App,
    api::agents::{self, AgentRow},
    storage_trouble,
};

const MOST_AGENTS: usize = 200;

#[derive(Template)]
#[template(path = "agents.html")]
struct Page<'a> {
    frame: &'a Frame,
    agents: Vec<AgentRow>,
    counts: Vec<AgentCounts>,
}

impl Page<'_> {
    fn count(&self, health: Health) -> i64 {
        self.counts.iter().filter(|counts| counts.health == health).map(|counts| counts.agents).sum()
    }
}

pub(super) async fn page(State(app): State<Arc<App>>, frame: Frame) -> Response {
    let page = async {
        let query = frame.query::<IgnoredAny>()?;
        let team = query.only_team()?;
        let counts = app.store.agent_counts(team, now()).await.map_err(storage_trouble)?;
        Ok(Page { frame: &frame, agents: agents::list(&app, team, MOST_AGENTS).await?.agents, counts })
    };
    frame.show(page.await)
}
