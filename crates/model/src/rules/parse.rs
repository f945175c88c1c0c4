//! Splits a command as the client does: at `&&`, `||`, `;`, `|`, `&` and newlines.

use brush_parser::{
    Parser, ParserOptions,
    ast::{AndOr, Command, CommandPrefixOrSuffixItem as Item, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect},
};

use crate::shell;

/// Nobody repeats a command longer than this.
const MAX_COMMAND_BYTES: usize = 2000;

/// One simple command, as its words were written.
pub(super) struct Part(pub Vec<String>);

impl Part {
    pub fn text(&self) -> String {
        self.0.join(" ")
    }

    pub fn only_reads(&self) -> bool {
        shell::only_reads(self.0.iter().map(String::as_str))
    }

    /// Reading outside the project is checked too.
    pub fn only_reads_here(&self) -> bool {
        self.only_reads() && !self.0.iter().any(|word| leaves_project(word))
    }
}

pub(super) fn leaves_project(word: &str) -> bool {
    word.split('=').any(|path| path.starts_with(['/', '~']) || path.split('/').any(|folder| folder == ".."))
}

/// `None` for anything but plain commands: a loop, a substitution, a variable, a redirection to a file.
pub(super) fn parts(command: &str) -> Option<Vec<Part>> {
    // Refusing what can nest also bounds the parser's recursion.
    let nests = command.contains(['$', '`', '(', '{', '['])
        || command.split_whitespace().any(|word| matches!(word, "if" | "while" | "until" | "for" | "case" | "coproc"));
    if command.len() > MAX_COMMAND_BYTES || nests {
        return None;
    }
    let program = Parser::new(command.as_bytes(), &ParserOptions::default()).parse_program().ok()?;
    let lists = program.complete_commands.iter().flat_map(|list| &list.0).map(|item| &item.0);
    let pipelines = lists.flat_map(|list| {
        std::iter::once(&list.first)
            .chain(list.additional.iter().map(|(AndOr::And(pipeline) | AndOr::Or(pipeline))| pipeline))
    });
    pipelines.flat_map(|pipeline| &pipeline.seq).map(part).collect()
}

fn part(command: &Command) -> Option<Part> {
    let Command::Simple(simple) = command else { return None };
    let mut words = vec![simple.word_or_name.as_ref().filter(|_| simple.prefix.is_none())?.value.clone()];
    for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => words.push(word.value.clone()),
            Item::IoRedirect(IoRedirect::File(
                Some(2),
                IoFileRedirectKind::DuplicateOutput,
                IoFileRedirectTarget::Duplicate(to),
            )) if to.value == "1" => {}
            Item::IoRedirect(_) | Item::ProcessSubstitution(..) => return None,
        }
    }
    Some(Part(words))
}
