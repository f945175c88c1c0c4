//! What will break at the cut-over, and whether each gateway's fix worked.

use std::sync::Arc;

use askama::Template;
use autometer_model::{
    readiness::{Change, Day, Grouping, Progress, Readiness, Sample},
    view::{counted, grouped, percent},
};
use axum::{extract::State, response::Response};
use strum::VariantArray;

use super::{
    chart::{Chart, Column},
    frame::{Frame, words},
};
use crate::{App, api::readiness};

const MOST_ROWS: usize = 100;
const MOST_GATEWAYS: usize = 12;

#[derive(Template)]
#[template(path = "readiness.html")]
struct Page<'a> {
    frame: &'a Frame,
    readiness: Readiness,
    gateways: Vec<(Progress, Chart)>,
}

impl Page<'_> {
    fn behind(&self) -> i64 {
        self.readiness.rows.iter().filter(|row| row.status.is_behind()).count() as i64
    }
}

pub(super) async fn page(State(app): State<Arc<App>>, frame: Frame) -> Response {
    let page = async {
        let query = frame.query::<readiness::Params>()?;
        let grouping = query.own.group_by.unwrap_or_default();
        let (readiness, progress) = readiness::ask(&app, &query, |fleet, scope| {
            (
                fleet.assess(scope, grouping, app.calendar()),
                if grouping == Grouping::Gateway { fleet.progress(scope) } else { Vec::new() },
            )
        })
        .await?;
        let charts = progress.iter().map(|gateway| chart(&gateway.days)).collect::<Vec<_>>();
        Ok(Page { frame: &frame, readiness, gateways: progress.into_iter().zip(charts).take(MOST_GATEWAYS).collect() })
    };
    frame.show(page.await)
}

fn samples(change: &Change) -> [(&'static str, &Sample); 2] {
    [("Before", &change.before), ("After", &change.after)]
}

fn chart(days: &[Day]) -> Chart {
    let column = |Day { date, sample }: &Day| {
        let (date, share) = (date.strftime("%b %-d").to_string(), sample.server_share.unwrap_or_default());
        let title = format!(
            "{date}: {} of {} on the server's check",
            sample.on_server,
            counted(sample.sessions.into(), "session")
        );
        Column { date, title, parts: vec![("server", share), ("billed", 1.0 - share)] }
    };
    Chart::new(
        "Share of sessions on the server's check",
        120.0,
        &days.iter().map(column).collect::<Vec<_>>(),
        |share| percent(Some(share)),
    )
}
