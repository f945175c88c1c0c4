//! The subagents that ran, as a tree.

use foldhash::{HashMap, HashSet};

use super::{facts::Facts, requests::Merged};
use crate::{
    Key, Label, Millis,
    event::{ActionMarks, SubagentMarks, Tool},
};

/// Deeper than any real tree; it ends the walk if parents form a loop.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Agent {
    pub key: Key,
    /// `None` when only its spawn was seen.
    pub id: Option<Label>,
    pub agent_type: Option<Label>,
    pub marks: SubagentMarks,
    pub parent: Option<Key>,
    pub spawn: Option<Key>,
    /// 1 for a child of the main thread.
    pub depth: u32,
    pub started_at: Millis,
    pub has_requests: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Agents {
    all: Vec<Agent>,
    positions: HashMap<Key, usize>,
    by_spawn: HashMap<Key, Key>,
}

impl Agents {
    pub fn build(facts: &Facts, requests: &[Merged]) -> Self {
        let spawns: Vec<_> = facts.own_actions().filter(|action| action.tool == Some(Tool::Spawn)).collect();
        let mut by_spawn: HashMap<Key, Key> =
            spawns.iter().filter_map(|spawn| Some((spawn.key, spawn.spawned?))).collect();
        let spawn_of: HashMap<Key, Key> =
            spawns.iter().rev().filter_map(|spawn| Some((spawn.spawned?, spawn.key))).collect();
        let requesters: HashSet<Key> = requests.iter().filter_map(|merged| merged.request.agent).collect();

        let mut all = Vec::new();
        for seen in facts.subagents.iter().filter(|seen| !seen.marks.contains(SubagentMarks::SIDE_THREAD)) {
            let spawn = (seen.spawn.or_else(|| spawn_of.get(&seen.key).copied()))
                .or_else(|| Some(facts.action_above(seen.parent_span?)?.0));
            let action = spawn.and_then(|key| facts.action(key)).filter(|spawn| !facts.inherited.contains(&spawn.at));
            let has_requests = requesters.contains(&seen.key);
            let finished = seen.marks.contains(SubagentMarks::FINISHED);
            if has_requests || finished || action.is_some_and(|spawn| spawn.has(ActionMarks::SUCCEEDED)) {
                by_spawn.extend(spawn.map(|spawn| (spawn, seen.key)));
                all.push(Agent {
                    key: seen.key,
                    id: Some(seen.id.clone()),
                    agent_type: seen.agent_type.clone(),
                    marks: seen.marks,
                    parent: seen.parent.or_else(|| action?.actor()),
                    spawn,
                    depth: 1,
                    started_at: action.map_or(seen.at, |spawn| spawn.at.min(seen.at)),
                    has_requests,
                });
            }
        }

        // Logs do not say which spawn started which agent, so only spawns beyond those agents are more agents.
        let unlinked_agents = all.iter().filter(|agent| agent.spawn.is_none()).count();
        let unlinked_spawns =
            spawns.iter().filter(|spawn| spawn.has(ActionMarks::SUCCEEDED) && !by_spawn.contains_key(&spawn.key));
        for spawn in unlinked_spawns.skip(unlinked_agents).collect::<Vec<_>>() {
            by_spawn.insert(spawn.key, spawn.key);
            all.push(Agent {
                key: spawn.key,
                id: None,
                agent_type: None,
                marks: SubagentMarks::empty(),
                parent: spawn.actor(),
                spawn: Some(spawn.key),
                depth: 1,
                started_at: spawn.at,
                has_requests: false,
            });
        }

        all.sort_by_key(|agent| (agent.started_at, agent.key));
        let positions = all.iter().enumerate().map(|(index, agent)| (agent.key, index)).collect();
        let mut agents = Self { all, positions, by_spawn };
        for index in 0..agents.all.len() {
            let ancestors = std::iter::successors(agents.all[index].parent, |&key| agents.get(key)?.parent);
            agents.all[index].depth += ancestors.take(MAX_DEPTH).count() as u32;
        }
        agents
    }

    /// In the order that they started.
    pub fn all(&self) -> &[Agent] {
        &self.all
    }

    pub fn get(&self, key: Key) -> Option<&Agent> {
        self.positions.get(&key).map(|&index| &self.all[index])
    }

    pub fn started_by(&self, spawn: Key) -> Option<Key> {
        self.by_spawn.get(&spawn).copied()
    }

    /// `main` for the main thread and the client's side threads.
    pub fn type_of(&self, agent: Option<Key>) -> Label {
        match agent.and_then(|key| self.get(key)) {
            Some(agent) => agent.agent_type.clone().unwrap_or(Label::constant("subagent")),
            None => Label::constant("main"),
        }
    }
}
