//! The shell commands that the client allows by itself because they only read.
//!
//! The client's list is not published. This one errs towards "needs a check".

const READERS: &[&str] = &[
    "basename", "cat", "cd", "cut", "df", "diff", "dirname", "du", "echo", "file", "grep", "head", "id", "jq", "ls",
    "nl", "printf", "pwd", "readlink", "realpath", "sleep", "stat", "tail", "test", "tr", "true", "uname", "wc",
    "which", "whoami",
];
const GIT_READERS: &[&str] = &["blame", "diff", "log", "ls-files", "rev-parse", "show", "status"];

/// Whether one simple command, given as its words, only reads.
pub fn only_reads<'a>(mut words: impl Iterator<Item = &'a str>) -> bool {
    match words.next() {
        None => true,
        Some("git") => {
            words.next().is_some_and(|verb| GIT_READERS.contains(&verb))
                && !words.any(|word| word.starts_with("--output"))
        }
        Some("find") => {
            !words.any(|word| ["-exec", "-ok", "-delete", "-fprint", "-fls"].iter().any(|flag| word.starts_with(flag)))
        }
        Some("rg") => !words.any(|word| word.starts_with("--pre")),
        Some("sort") => !words.any(|word| word.starts_with("-o") || word.starts_with("--")),
        Some("sed") => words.next() == Some("-n") && !words.any(|word| word.starts_with("-i")),
        Some(program) => READERS.contains(&program),
    }
}
