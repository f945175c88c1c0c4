//! Whose session it is, and where it ran.

use super::{facts::Facts, requests::Merged};
use crate::{Charged, Label, Labels, Settings, event::Attribute};

pub(super) fn resolve(
    facts: &Facts,
    requests: &[Merged],
    token_team: Option<&Label>,
    settings: &Settings,
) -> (Labels, Charged) {
    use Attribute::*;
    let users: Vec<&Label> =
        [Email, NamedUser, SystemUser, InstallId].into_iter().filter_map(|kind| facts.latest(kind)).collect();
    let host = facts.latest(Host).or_else(|| facts.latest(SystemHost));
    let team = token_team.or_else(|| settings.team_of(&users, host)).or_else(|| facts.latest(Team));
    let team = team.cloned().unwrap_or(Label::constant(Labels::UNASSIGNED));
    let main_turn = requests.iter().rfind(|merged| merged.is_turn() && merged.request.agent.is_none());

    let charged = match facts.latest_flag(PlanPays).or_else(|| facts.latest_flag(CredentialPays)) {
        Some(true) => Charged::Yes,
        Some(false) => Charged::No,
        None => settings.charged_by_default(&team),
    };
    let labels = Labels {
        team,
        user: users.first().copied().cloned(),
        host: host.cloned(),
        project: facts.tagged(Project).next().map(|tag| tag.value.clone()),
        job: facts.latest(Job).cloned(),
        gateway: facts.latest(Gateway).cloned(),
        provider: facts.latest(Provider).cloned(),
        client_version: facts.latest(Version).cloned(),
        main_model: main_turn.map(|turn| turn.model.name.clone()),
        headless: facts.latest_flag(Headless).or_else(|| facts.latest_flag(NoTerminal)).unwrap_or(false),
    };
    (labels, charged)
}
