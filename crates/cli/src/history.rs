//! Reads files into sessions, with no server.
//!
//! Memory follows the largest session and not the whole history: each session's files are read, folded and
//! let go. Only a session that turns out to be in several places, or to have relatives, is read a second time.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use autometer_model::{
    Evidence, Key, Label, Settings, Sightings,
    fold::{self, Folded, Links, Source},
};
use autometer_signals::{
    files::{self, Contents},
    notice::Said,
    transcript::Command,
};
use autometer_transport::now;
use foldhash::HashMap;
use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;

const MOST_RELATIVES: usize = 16;

pub struct History<T> {
    pub sessions: Vec<T>,
    pub unreadable_lines: u64,
    pub unreadable_files: Vec<(PathBuf, io::ErrorKind)>,
    /// Notices in plain text that could not be given to one session.
    pub stray_notices: Vec<Said>,
}

/// Where to look when no path is given.
pub fn default_roots(claude_dirs: &[PathBuf]) -> Vec<PathBuf> {
    claude_dirs.iter().flat_map(|dir| files::followed_dirs(dir)).collect()
}

/// Files with their sizes. A path that was named must exist; a default one need not.
pub fn find(named: &[PathBuf], defaults: &[PathBuf]) -> anyhow::Result<Vec<(PathBuf, u64)>> {
    named
        .iter()
        .try_for_each(|path| path.metadata().map(drop).with_context(|| format!("cannot read {}", path.display())))?;
    let roots = if named.is_empty() { defaults } else { named };
    let entries = roots.iter().filter(|root| root.exists()).flat_map(|root| files::find(root));
    // A folder that cannot be listed is then reported like a file that cannot be read.
    let file = |entry: Result<_, walkdir::Error>| match entry {
        Ok(entry) => Some((walkdir::DirEntry::metadata(&entry).map_or(0, |file| file.len()), entry.into_path())),
        Err(error) => error.path().filter(|_| error.loop_ancestor().is_none()).map(|path| (0, path.to_owned())),
    };
    let found: BTreeMap<PathBuf, u64> = entries.filter_map(file).map(|(size, path)| (path, size)).collect();
    Ok(Vec::from_iter(found))
}

/// What a first reading says of one session id.
struct Glance<T> {
    id: Label,
    /// The bundle of files that it was in; `None` if it was only in loose files.
    bundle: Option<usize>,
    links: Links,
    kept: Option<T>,
}

pub struct Reader<'a, Keep> {
    pub settings: &'a Settings,
    pub wants_commands: bool,
    /// Takes what is wanted from each session, given the shell commands in its files.
    pub keep: Keep,
}

impl<T: Send, Keep: Fn(Folded, &[Command]) -> T + Sync> Reader<'_, Keep> {
    pub fn read(&self, files: Vec<(PathBuf, u64)>) -> History<T> {
        let style = ProgressStyle::with_template("Reading {wide_bar} {bytes} of {total_bytes}");
        let bar = ProgressBar::new(files.iter().map(|(_, size)| size).sum())
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let (own, loose): (Vec<_>, Vec<_>) =
            files.into_par_iter().partition(|(path, _)| files::holds_one_session(path));
        let mut bundles: BTreeMap<PathBuf, Vec<(PathBuf, u64)>> = BTreeMap::new();
        own.into_iter().for_each(|file| bundles.entry(files::session_stem(&file.0)).or_default().push(file));
        let (stems, bundles): (Vec<_>, Vec<_>) = bundles.into_iter().unzip();

        // Loose files, such as telemetry, hold pieces of many sessions, and are kept whole.
        let (mut held, mut places) = (Gathered::default(), Vec::new());
        for (path, gathered) in
            loose.par_iter().map(|file| (&file.0, self.gather(std::slice::from_ref(file), &bar))).collect::<Vec<_>>()
        {
            places.extend(gathered.sightings.sessions.keys().map(|id| (path.with_extension(""), id.clone())));
            held.absorb(gathered);
        }
        let glance_at = |(index, bundle): (usize, &Vec<_>)| {
            let mut gathered = self.gather(bundle, &bar);
            let glances: Vec<_> = (std::mem::take(&mut gathered.sightings.sessions).into_iter())
                .map(|(id, mut evidence)| {
                    evidence.extend(held.sightings.sessions.get(&id).into_iter().flat_map(Evidence::events).cloned());
                    self.glance(id, Some(index), evidence, &gathered.commands)
                })
                .collect();
            (glances, Gathered { commands: Vec::new(), ..gathered })
        };
        let (glances, remains): (Vec<Vec<_>>, Vec<_>) =
            bundles.par_iter().enumerate().with_max_len(4).map(glance_at).unzip();
        let mut glances: Vec<Glance<T>> = glances.into_iter().flatten().collect();
        places.extend(glances.iter().filter_map(|glance| Some((stems[glance.bundle?].clone(), glance.id.clone()))));
        let seen: BTreeSet<Label> = glances.iter().map(|glance| glance.id.clone()).collect();
        let only_loose: Vec<_> = held.sightings.sessions.iter().filter(|(id, _)| !seen.contains(*id)).collect();
        glances.par_extend(
            only_loose
                .into_par_iter()
                .map(|(id, evidence)| self.glance(id.clone(), None, evidence.clone(), &held.commands)),
        );
        remains.into_iter().for_each(|remains| held.absorb(remains));
        bar.finish_and_clear();

        let (mut told, mut stray_notices) = (HashMap::<Label, Vec<Said>>::default(), Vec::new());
        for (path, said) in std::mem::take(&mut held.notices) {
            match session_beside(&path, &places) {
                Some(id) => told.entry(id.clone()).or_default().push(said),
                None => stray_notices.push(said),
            }
        }
        let sessions = self.settle(glances, &bundles, &held, &told);
        History {
            sessions,
            unreadable_lines: held.sightings.unreadable,
            unreadable_files: held.unreadable_files,
            stray_notices,
        }
    }

    fn gather(&self, files: &[(PathBuf, u64)], bar: &ProgressBar) -> Gathered {
        let mut all = Gathered::default();
        for (path, size) in files {
            match files::read(path, self.wants_commands) {
                Ok(Contents { sightings, notices, commands }) => {
                    let notices = notices.into_iter().map(|said| (path.clone(), said)).collect();
                    all.absorb(Gathered { sightings, notices, commands, unreadable_files: Vec::new() });
                }
                Err(error) => all.unreadable_files.push((path.clone(), error.kind())),
            }
            bar.inc(*size);
        }
        all
    }

    fn glance(&self, id: Label, bundle: Option<usize>, mut evidence: Evidence, commands: &[Command]) -> Glance<T> {
        evidence.correct_clock(now());
        let kept =
            fold::fold(Source::new(&id, &evidence), &[], self.settings).map(|folded| (self.keep)(folded, commands));
        Glance { links: fold::links(&evidence), id, bundle, kept }
    }

    /// Folds again the sessions that one glance did not see whole.
    fn settle(
        &self,
        glances: Vec<Glance<T>>,
        bundles: &[Vec<(PathBuf, u64)>],
        held: &Gathered,
        told: &HashMap<Label, Vec<Said>>,
    ) -> Vec<T> {
        let (mut by_id, mut offers) =
            (BTreeMap::<Label, Vec<Glance<T>>>::new(), HashMap::<Key, BTreeSet<Label>>::default());
        for glance in glances {
            for key in &glance.links.offers {
                offers.entry(*key).or_default().insert(glance.id.clone());
            }
            by_id.entry(glance.id.clone()).or_default().push(glance);
        }
        let bundles_of: HashMap<Label, Vec<usize>> = by_id
            .iter()
            .map(|(id, glances)| (id.clone(), glances.iter().filter_map(|glance| glance.bundle).collect()))
            .collect();
        let reread = |id: &Label| {
            let files: Vec<_> = bundles_of[id].iter().flat_map(|bundle| &bundles[*bundle]).cloned().collect();
            let mut gathered = self.gather(&files, &ProgressBar::hidden());
            let mut evidence = gathered.sightings.sessions.remove(id).unwrap_or_default();
            evidence.extend(held.sightings.sessions.get(id).into_iter().flat_map(Evidence::events).cloned());
            // Standard error has no times, and what the session did afterwards outranks a notice.
            let began = evidence.earliest().unwrap_or_default();
            evidence.extend(told.get(id).into_iter().flatten().flat_map(|said| said.clone().events(began)));
            evidence.correct_clock(now());
            (evidence, if files.is_empty() { held.commands.clone() } else { gathered.commands })
        };
        let settle = |(id, mut glances): (Label, Vec<Glance<T>>)| {
            let offered = glances.iter().flat_map(|glance| &glance.links.wants).filter_map(|key| offers.get(key));
            let relatives: BTreeSet<&Label> =
                offered.flat_map(|ids| ids.iter().filter(|other| **other != id).take(MOST_RELATIVES)).collect();
            if glances.len() == 1 && relatives.is_empty() && !told.contains_key(&id) {
                return glances.pop()?.kept;
            }
            let (evidence, commands) = reread(&id);
            let relatives: Vec<_> =
                relatives.into_iter().take(MOST_RELATIVES).map(|other| (other, reread(other).0)).collect();
            let relatives: Vec<_> = relatives.iter().map(|(other, evidence)| Source::new(other, evidence)).collect();
            fold::fold(Source::new(&id, &evidence), &relatives, self.settings)
                .map(|folded| (self.keep)(folded, &commands))
        };
        by_id.into_par_iter().filter_map(settle).collect()
    }
}

#[derive(Default)]
struct Gathered {
    sightings: Sightings,
    notices: Vec<(PathBuf, Said)>,
    commands: Vec<Command>,
    unreadable_files: Vec<(PathBuf, io::ErrorKind)>,
}

impl Gathered {
    fn absorb(&mut self, other: Self) {
        self.sightings.absorb(other.sightings);
        self.notices.extend(other.notices);
        self.commands.extend(other.commands);
        self.unreadable_files.extend(other.unreadable_files);
    }
}

/// The only session in files of the same name, or else the only one in the same folder.
fn session_beside<'a>(notice: &Path, places: &'a [(PathBuf, Label)]) -> Option<&'a Label> {
    let only = |is_near: &dyn Fn(&Path) -> bool| {
        let mut ids = places.iter().filter(|(stem, _)| is_near(stem)).map(|(_, id)| id);
        ids.next().filter(|first| ids.all(|id| id == *first))
    };
    let (name, folder) = (notice.with_extension(""), notice.parent()?);
    only(&|stem| stem == name).or_else(|| only(&|stem| stem.starts_with(folder)))
}
