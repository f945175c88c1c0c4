//! Installs the rivals under `target/rivals`.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use crate::product::{output, workspace};

pub fn ccusage() -> anyhow::Result<PathBuf> {
    let mut npm = Command::new("npm");
    npm.args(["install", "--ignore-scripts", "ccusage@20.0.24", "--prefix"]);
    installed("ccusage", "node_modules/@ccusage/ccusage-linux-x64/bin/ccusage", npm)
}

pub fn rotel() -> anyhow::Result<PathBuf> {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "rotel==0.0.1a15", "--target"]);
    installed("rotel", "rotel/rotel-agent", pip)
}

/// `install` lacks only its last argument, the folder.
fn installed(name: &str, program: &str, mut install: Command) -> anyhow::Result<PathBuf> {
    let folder = workspace().join("target/rivals").join(name);
    if !folder.join(program).exists() {
        fs::create_dir_all(&folder)?;
        output(install.arg(&folder))?;
        fs::set_permissions(folder.join(program), fs::Permissions::from_mode(0o755))?;
    }
    Ok(folder.join(program))
}
