//! The agent's state folder, which is private to its owner and to one agent.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const LOCK: &str = "lock";
const STATUS: &str = "status.json";

pub struct StateDir {
    path: PathBuf,
    /// The system lets go of it when the process ends, however that happens.
    _lock: File,
}

/// What a running agent tells `doctor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub agent_id: String,
    pub listen: Option<SocketAddr>,
    pub collector: String,
    pub last_delivery: Option<Timestamp>,
    /// Why the last try failed, if it did.
    pub trouble: Option<String>,
    pub spooled_bytes: u64,
    pub set_aside: u64,
    pub forwarding_drops: u64,
}

impl StateDir {
    pub fn default_path() -> anyhow::Result<PathBuf> {
        let from_variable = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let base = from_variable.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        Ok(base.context("there is no home folder; pass --state-dir")?.join("autometer"))
    }

    pub fn lock(path: PathBuf) -> anyhow::Result<Self> {
        let open = || create_private_dir(&path).and_then(|()| append_privately(&path.join(LOCK)));
        let lock = open().with_context(|| format!("cannot use the state folder {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!("another agent is using the state folder {}", path.display()),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn publish(&self, status: &Status) -> io::Result<()> {
        replace(&self.path.join(STATUS), &serde_json::to_vec(status)?)
    }
}

impl Status {
    /// `None` unless an agent is running in that folder.
    pub fn of_running(state_dir: &Path) -> Option<Self> {
        let is_running =
            matches!(File::open(state_dir.join(LOCK)).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
        serde_json::from_slice(&fs::read(state_dir.join(STATUS)).ok().filter(|_| is_running)?).ok()
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn append_privately(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

/// Writes a whole file or none of it. It keeps its mode, and stays behind its link; a new one is private.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.write_all(contents)?;
    if let Ok(old) = fs::metadata(&path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(&path).map(drop).map_err(|failed| failed.error)
}
