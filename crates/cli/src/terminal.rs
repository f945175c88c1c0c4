//! Output for people. Names in it come from other machines, so nothing reaches the terminal with its controls.

use std::{
    fmt::Display,
    io::{self, BufWriter, Write},
};

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use serde::Serialize;

pub const WIDTH: u16 = 100;

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// One line on standard error.
pub fn remark(text: impl Display) {
    let _ = writeln!(io::stderr(), "autometer: {}", plain(&text.to_string()));
}

pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Columns from `first_number` on are set to the right.
pub fn table(header: &[&str], first_number: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH + 2);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(|cells| cells.iter().map(|cell| plain(cell)).collect::<Vec<_>>()));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < first_number { CellAlignment::Left } else { CellAlignment::Right });
    }
    table
}

pub fn wrapped(text: &str) -> String {
    table(&[], 1, [vec![text.to_owned()]]).trim_fmt()
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Table,
    Json,
}
