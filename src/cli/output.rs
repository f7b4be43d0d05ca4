//! Tables and JSON on standard output.

use std::io::{self, Write};

use clap::ValueEnum;
use serde::Serialize;

use crate::agent::Failure;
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
    let line = |row: &[String; N]| {
        let cell = |column: usize| match row[column].as_str() {
            text if column + 1 == N => text.to_owned(),
            text => format!("{:width$}  ", if text.is_empty() { "-" } else { text }, width = widths[column]),
        };
        (0..N).map(cell).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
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
