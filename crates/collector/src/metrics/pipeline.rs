//! Whether the figures can be trusted: the agents, and the inbox.

use autometer_model::Label;
use autometer_store::{Health, Result};

use super::{
    Moment,
    family::{Family, MILLI, names},
};

pub(super) async fn gather(moment: &Moment<'_>) -> Result<Vec<Family>> {
    let by_team = |name, help| Family::gauge(name, &["team"], help).zeroed(&[&moment.teams]);
    let mut agents = Family::gauge("agents", &["team", "status"], "Resident agents seen in the last 30 days.")
        .zeroed(&[&moment.teams, &names([Health::Alive, Health::Silent, Health::Behind])]);
    let mut sums = [
        by_team("agent_spool_bytes", "Events that agents hold and have not delivered."),
        by_team("agent_unreadable_lines", "Transcript lines and OTLP records that agents could not read."),
        by_team("agent_set_aside_events", "Events that the collector rejected, which agents keep."),
        by_team("agent_forwarding_drops", "OTLP requests that agents could not forward."),
    ];
    for counts in moment.store.agent_counts(None, moment.now).await? {
        let team = &moment.team(&counts.team);
        if counts.health != Health::Finished {
            agents.add([team, &Label::constant(counts.health.into())], counts.agents);
        }
        let values = [counts.spooled_bytes, counts.unreadable_lines, counts.set_aside, counts.forwarding_drops];
        sums.iter_mut().zip(values).for_each(|(family, value)| family.add([team], value));
    }
    let (backlog, progress) = (moment.store.backlog().await?, moment.store.progress().await?);
    let lag = backlog.oldest.map_or(0, |oldest| (moment.now - oldest).max(0));
    let queues = [
        Family::gauge("inbox_batches", &[], "Batches acknowledged and not yet folded.").with(&[], backlog.batches),
        Family::gauge("inbox_lag_seconds", &[], "The age of the oldest of them.").per(MILLI).with(&[], lag),
        Family::gauge("sessions_to_reprice", &[], "Sessions still to be folded under changed settings.")
            .with(&[], (progress.refold_below - 1).max(0)),
    ];
    Ok(std::iter::once(agents).chain(sums).chain(queues).collect())
}
