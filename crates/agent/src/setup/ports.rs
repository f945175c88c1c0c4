//! Gives each user of a machine a port of their own, so that no one's telemetry reaches another's agent.
//!
//! A claim is a link named for the port, in a folder where anyone can make one and only its owner can remove
//! it. It points at the Claude folder that uses the port, and lapses when that folder is gone.

use std::{
    fs,
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::Record;

pub const DEFAULT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9481);
const PORTS: u16 = 500;

fn claim_path(address: SocketAddr) -> PathBuf {
    PathBuf::from(format!("/var/tmp/autometer-port-{}", address.port()))
}

fn candidates() -> impl Iterator<Item = SocketAddr> {
    (0..PORTS).map(|step| SocketAddr::new(DEFAULT.ip(), DEFAULT.port() + step))
}

/// False if the port is another folder's.
pub fn claim(address: SocketAddr, claude_dir: &Path) -> bool {
    let (path, owner) = (claim_path(address), std::path::absolute(claude_dir).unwrap_or_default());
    match fs::read_link(&path) {
        Ok(holder) if holder == owner => return true,
        Ok(holder) if fs::metadata(&holder).is_err_and(|error| error.kind() == ErrorKind::NotFound) => {
            drop(fs::remove_file(&path))
        }
        _ => {}
    }
    // Where no claim can be made at all, nobody has one either.
    symlink(owner, path).err().is_none_or(|error| error.kind() != ErrorKind::AlreadyExists)
}

pub fn claim_free(claude_dir: &Path) -> anyhow::Result<SocketAddr> {
    let free = candidates().find(|address| TcpListener::bind(address).is_ok() && claim(*address, claude_dir));
    free.with_context(|| format!("none of the {PORTS} ports from {} is free; pass --listen", DEFAULT.port()))
}

pub fn release(address: SocketAddr, claude_dir: &Path) {
    if fs::read_link(claim_path(address)).ok() == std::path::absolute(claude_dir).ok() {
        let _ = fs::remove_file(claim_path(address));
    }
}

/// Where an agent listens unless told: the port that `setup` recorded, or else the first that no other user has.
pub fn for_agent(claude_dirs: &[PathBuf]) -> SocketAddr {
    if let Some((dir, record)) = claude_dirs.iter().find_map(|dir| Some((dir, Record::read(dir)?))) {
        // The system may have cleaned the claim away.
        claim(record.listen, dir);
        return record.listen;
    }
    let me = rustix::process::getuid().as_raw();
    candidates()
        .find(|address| !fs::symlink_metadata(claim_path(*address)).is_ok_and(|claim| claim.uid() != me))
        .unwrap_or(DEFAULT)
}
