//! The client's formats through the readers and the fold: recordings of real releases, and invented cases.

#![expect(clippy::unwrap_used, reason = "a helper that fails has failed its test")]

mod counting;
mod decisions;
mod estimates;
mod formats;
mod order;
mod recordings;
mod script;

use std::path::{Path, PathBuf};

use autometer_model::{
    Settings, Sightings,
    fold::{self, Folded, Source},
    view::SessionView,
};
use autometer_signals::files;

fn recordings() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings")
}

/// Reads the files under `root` whose path below it is wanted.
fn read(root: &Path, is_wanted: impl Fn(&str) -> bool) -> Sightings {
    let mut sightings = Sightings::default();
    for entry in files::find(root).map(Result::unwrap) {
        if is_wanted(entry.path().strip_prefix(root).unwrap().to_str().unwrap()) {
            sightings.absorb(files::read(entry.path(), false).unwrap().sightings);
        }
    }
    sightings
}

/// Every session in the order of its id, each with the relatives that its links lead to.
fn fold_with(sightings: &Sightings, settings: &Settings) -> Vec<Folded> {
    let mut all: Vec<_> =
        sightings.sessions.iter().map(|(id, evidence)| (Source::new(id, evidence), fold::links(evidence))).collect();
    all.sort_by_key(|(source, _)| source.id);
    let fold = |(source, links): &(Source, fold::Links)| {
        let relatives = all.iter().filter(|(other, theirs)| {
            other.id != source.id && theirs.offers.iter().any(|key| links.wants.contains(key))
        });
        fold::fold(*source, &relatives.map(|(other, _)| *other).collect::<Vec<_>>(), settings)
    };
    all.iter().filter_map(fold).collect()
}

fn sessions(sightings: &Sightings) -> Vec<SessionView> {
    fold_with(sightings, &Settings::default()).iter().map(|folded| (&folded.session).into()).collect()
}

fn only(sightings: &Sightings) -> SessionView {
    let [session] = sessions(sightings).try_into().unwrap();
    session
}
