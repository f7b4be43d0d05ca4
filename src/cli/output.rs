//! Tables and JSON on standard output.

use std::io::{self, Write};

use clap::ValueEnum;
use serde::Serialize;

use crate::base::failure::Failure;
use crate::base::text::printable;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Aligned columns. An empty cell shows as a dash, except in the last column.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> =
        [header.map(str::to_owned)].into_iter().chain(rows).map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        for (column, cell) in row.iter().enumerate() {
            let is_last = column + 1 == N;
            let cell = if cell.is_empty() && !is_last { "-" } else { cell };
            line += &format!("{cell:width$}  ", width = if is_last { 0 } else { widths[column] });
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

pub fn json(value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string_pretty(value).map(|text| text + "\n").map_err(|error| Failure::Other(error.to_string()))
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn show(text: &str) -> Result<(), Failure> {
    match io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::Other(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}
