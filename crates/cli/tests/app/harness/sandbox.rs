//! A machine of one's own, and the real binary running on it.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{assert_has, poll};

/// A scratch home folder.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub const STATE: &str = ".local/state/autometer";

    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// Gives the file's path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Puts transcripts in the Claude folder, as the client would have.
    pub fn install(&self, transcripts: Vec<(String, String)>) {
        for (name, text) in transcripts {
            self.write(&format!(".claude/{name}"), text);
        }
    }

    /// `autometer`, with nothing of the real machine in its environment.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_autometer"), arguments)
    }

    pub fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.0.path()).stdin(Stdio::null());
        command.env_clear().env("HOME", self.0.path()).env("USER", "dev");
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).run()
    }

    pub fn agent(&self, collector: &str, token: &str, flags: &[&str]) -> Command {
        let mut command = self.command(&["agent", "--collector", collector, "--listen", "127.0.0.1:0"]);
        command.args(flags).env("AUTOMETER_TOKEN", token);
        command
    }

    /// Runs the session-start hook as the client does.
    pub fn hook(&self, session: &str, variables: &[(&str, &str)]) -> Ran {
        let input = self.write("hook-input", format!(r#"{{"session_id":"{session}","source":"startup"}}"#));
        self.command(&["hook"]).envs(variables.iter().copied()).stdin(fs::File::open(input).unwrap()).run()
    }
}

pub fn files_under(folder: &str) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

pub trait Run {
    fn start(&mut self) -> Process;

    fn run(&mut self) -> Ran {
        self.start().finish()
    }

    fn start_agent(&mut self) -> Agent {
        let process = self.start();
        Agent { url: format!("http://{}", process.word_after("receiving OTLP on ")), process }
    }
}

impl Run for Command {
    fn start(&mut self) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = self.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Process { child, stdout, stderr }
    }
}

pub struct Agent {
    pub url: String,
    pub process: Process,
}

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Process {
    /// Both streams so far.
    pub fn log(&self) -> String {
        text_of(&self.stdout) + &text_of(&self.stderr)
    }

    /// Waits for a whole line with `marker` in it.
    #[track_caller]
    pub fn word_after(&self, marker: &str) -> String {
        let word = poll(|| {
            let log = self.log();
            let (line, _) = log.split_once(marker)?.1.split_once('\n')?;
            Some(line.split([' ', ';']).next()?.to_owned())
        });
        word.unwrap_or_else(|| panic!("{marker:?} never came in:\n{}", self.log()))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its input and waits for it to end.
    pub fn finish(&mut self) -> Ran {
        self.child.stdin = None;
        let status = poll(|| self.child.try_wait().unwrap());
        let status = status.unwrap_or_else(|| panic!("it never ended:\n{}", self.log()));
        Ran {
            code: status.code(),
            signal: status.signal(),
            stdout: text_of(&self.stdout),
            stderr: text_of(&self.stderr),
        }
    }

    /// Asks it to stop, which it must do cleanly.
    #[track_caller]
    pub fn stop(&mut self) -> Ran {
        self.signal(Signal::TERM);
        self.finish().exits(0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprint!("{}", text_of(&self.stderr));
        }
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// On either stream, however the lines were wrapped.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let words: Vec<&str> = self.stdout.split_whitespace().chain(self.stderr.split_whitespace()).collect();
        assert_has(&words.join(" "), text);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}
