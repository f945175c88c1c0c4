//! Follows the transcripts under the Claude folders as they grow.
//!
//! Reading an event twice is harmless, so whenever there is doubt about a file it is read from its start.

mod position;
mod watch;

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use autometer_model::{Key, Sightings, to_cbor};
use autometer_signals::files;
use foldhash::{HashMap, HashSet};
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

use self::{
    position::{Position, stamp},
    watch::{Change, Watch},
};
use crate::{
    machine,
    spool::{Bookmark, Spool},
};

/// Bounds the memory of a first scan, and what a crash makes it repeat.
const LINES_AT_ONCE: usize = 10_000;
const FILES_AT_ONCE: usize = 500;

pub(crate) struct Tailer {
    roots: Vec<PathBuf>,
    spool: Spool,
    /// Each file's stamp when it was last read to its end, by the hash of its path. `None` until it is loaded.
    stamps: Option<Arc<HashMap<i64, i64>>>,
}

fn id_of(path: &Path) -> i64 {
    Key::of(path.as_os_str().as_encoded_bytes()).as_i64()
}

impl Tailer {
    pub fn new(claude_dirs: &[PathBuf], spool: Spool) -> Self {
        let absolute = claude_dirs
            .iter()
            .map(|dir| dir.canonicalize().or_else(|_| std::path::absolute(dir)).unwrap_or(dir.clone()));
        Self { roots: absolute.flat_map(|dir| files::followed_dirs(&dir)).collect(), spool, stamps: None }
    }

    pub async fn follow(&mut self) {
        let mut watch = Watch::new(self.roots.clone());
        loop {
            let outcome = match watch.next().await {
                Change::Anything => self.look_at_all().await,
                Change::Paths(paths) => self.look_at(paths, false).await,
            };
            if let Err(error) = outcome {
                tracing::warn!("cannot spool, and will try again: {error:#}");
                tokio::time::sleep(Duration::from_secs(2)).await;
                watch.distrust();
            }
        }
    }

    /// Reads all that is there now, and fails if any file could not be read.
    pub async fn scan(&mut self) -> anyhow::Result<()> {
        let unread = self.look_at_all().await?;
        ensure!(unread == 0, "{unread} files or folders could not be read");
        Ok(())
    }

    async fn look_at_all(&mut self) -> anyhow::Result<usize> {
        self.look_at(self.roots.clone(), true).await
    }

    /// Reads what has changed in these files and folders. Gives the number that could not be read.
    async fn look_at(&mut self, paths: Vec<PathBuf>, is_everything: bool) -> anyhow::Result<usize> {
        let stamps = match self.stamps.take() {
            Some(stamps) => stamps,
            None => Arc::new(self.spool.stamps().await?),
        };
        let known = stamps.clone();
        let Survey { mut changed, present, mut unread } = spawn_blocking(move || Survey::of(&paths, &known)).await?;
        let mut stamps = Arc::unwrap_or_clone(stamps);
        if is_everything && unread == 0 && stamps.keys().any(|file| !present.contains(file)) {
            let gone: Vec<i64> = stamps.extract_if(|file, _| !present.contains(file)).map(|(file, _)| file).collect();
            self.spool.forget(&gone).await?;
        }
        drop(present);

        let mut queue = VecDeque::new();
        while !changed.is_empty() || !queue.is_empty() {
            while queue.len() < FILES_AT_ONCE
                && let Some(path) = changed.pop()
            {
                let file = id_of(&path);
                let stored = if stamps.contains_key(&file) { self.spool.position(file).await? } else { None };
                queue.push_back((path, stored.and_then(|bytes| minicbor::decode(&bytes).ok()).unwrap_or_default()));
            }
            self.spool.wait_for_room().await;
            let harvest;
            (harvest, queue) = spawn_blocking(move || (Harvest::from_front(&mut queue), queue)).await?;
            self.spool.append(&harvest.sightings, &harvest.bookmarks).await?;
            stamps.extend(harvest.bookmarks.iter().map(|bookmark| (bookmark.file, bookmark.stamp)));
            unread += harvest.unread;
        }
        self.stamps = Some(Arc::new(stamps));
        Ok(unread)
    }
}

#[derive(Default)]
struct Survey {
    /// The next to be read is last.
    changed: Vec<PathBuf>,
    present: HashSet<i64>,
    unread: usize,
}

impl Survey {
    fn of(paths: &[PathBuf], stamps: &HashMap<i64, i64>) -> Self {
        let mut survey = Self::default();
        for path in paths {
            // A subagent's description can come after the last line of its transcript.
            if let Some(stem) = path.to_str().and_then(|path| path.strip_suffix(".meta.json")) {
                let transcript = PathBuf::from(format!("{stem}.jsonl"));
                survey.changed.extend(survey.present.insert(id_of(&transcript)).then_some(transcript));
                continue;
            }
            for entry in WalkDir::new(path).follow_links(true) {
                match entry {
                    Ok(entry) if entry.file_type().is_file() && files::is_transcript(entry.path()) => {
                        let file = id_of(entry.path());
                        let is_as_read = |known: &i64| {
                            std::fs::metadata(entry.path()).is_ok_and(|metadata| stamp(&metadata) == *known)
                        };
                        if survey.present.insert(file) && !stamps.get(&file).is_some_and(is_as_read) {
                            survey.changed.push(entry.into_path());
                        }
                    }
                    Ok(_) => {}
                    Err(error) => survey.unread += usize::from(error.io_error().is_some_and(is_trouble)),
                }
            }
        }
        // A session's files then come one after another, and mostly travel together.
        survey.changed.sort_unstable_by(|one, other| other.as_os_str().cmp(one.as_os_str()));
        survey
    }
}

/// The client deletes old transcripts, so a file that has gone is no trouble.
fn is_trouble(error: &std::io::Error) -> bool {
    let is_trouble = error.kind() != std::io::ErrorKind::NotFound;
    if is_trouble {
        tracing::warn!("cannot read a transcript or its folder: {}", error.kind());
    }
    is_trouble
}

#[derive(Default)]
struct Harvest {
    sightings: Sightings,
    bookmarks: Vec<Bookmark>,
    unread: usize,
}

impl Harvest {
    /// A file that is not finished stays at the front.
    fn from_front(queue: &mut VecDeque<(PathBuf, Position)>) -> Self {
        let mut harvest = Self::default();
        let mut lines_left = LINES_AT_ONCE;
        while lines_left > 0
            && let Some((path, mut position)) = queue.pop_front()
        {
            match position.advance(&path, &mut harvest.sightings, &mut lines_left) {
                Ok(stamp) => {
                    harvest.bookmarks.push(Bookmark {
                        file: id_of(&path),
                        stamp: stamp.unwrap_or(0),
                        position: to_cbor(&position),
                    });
                    if stamp.is_none() {
                        queue.push_front((path, position));
                    }
                }
                Err(error) => harvest.unread += usize::from(is_trouble(&error)),
            }
        }
        machine::THIS.sign(&mut harvest.sightings);
        harvest
    }
}

#[cfg(test)]
mod tests;
