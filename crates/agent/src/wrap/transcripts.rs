//! Finds the transcripts that a job wrote, among those of other jobs on the same machine.

use std::{
    fs,
    path::{Path, PathBuf},
};

use autometer_model::{Millis, Sightings};
use autometer_signals::files;

/// File times come from a coarser clock than ours.
const SLACK: i64 = 20;

pub(super) fn add(claude_dirs: &[PathBuf], started_at: Millis, sightings: &mut Sightings) {
    let projects: Vec<PathBuf> = claude_dirs.iter().flat_map(|dir| entries(&dir.join("projects"))).collect();
    let ids = sightings
        .sessions
        .keys()
        .filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
    let mut found: Vec<PathBuf> =
        ids.flat_map(|id| projects.iter().map(move |project| project.join(format!("{id}.jsonl")))).collect();
    if sightings.sessions.is_empty() {
        found = written_here(&projects, started_at);
    }
    let with_subagents =
        found.iter().filter(|path| path.exists()).flat_map(|path| [path.clone(), files::session_stem(path)]);
    for entry in with_subagents.flat_map(|root| files::find(&root).flatten().collect::<Vec<_>>()) {
        if let Ok(contents) = files::read(entry.path(), false) {
            sightings.absorb(contents.sightings);
        }
    }
}

/// With no telemetry and plain output nothing names the session, so it is taken from the project's own folder.
fn written_here(projects: &[PathBuf], since: Millis) -> Vec<PathBuf> {
    let here = std::env::current_dir().unwrap_or_default();
    let is_fresh = |path: &PathBuf| {
        fs::metadata(path).and_then(|file| file.modified()).is_ok_and(|at| Millis::from(at) >= since - SLACK)
    };
    let own =
        projects.iter().filter(|project| project.file_name().is_some_and(|name| files::is_project_folder(name, &here)));
    own.flat_map(|project| entries(project)).filter(|path| files::is_transcript(path) && is_fresh(path)).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
