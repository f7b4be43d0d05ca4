//! The results, as a Markdown table with a column for each cluster size.

use std::fmt;
use std::time::Duration;

#[derive(Default)]
pub struct Table {
    titles: Vec<String>,
    /// Name, target and one cell for each size.
    rows: Vec<(String, &'static str, Vec<String>)>,
}

impl Table {
    pub fn begin_column(&mut self, title: &str) {
        self.titles.push(title.to_owned());
    }

    pub fn add(&mut self, name: &str, target: &'static str, cell: String) {
        eprintln!("  {}: {cell}", name.trim_start_matches("… "));
        match self.rows.iter_mut().find(|(known, ..)| known == name) {
            Some((.., cells)) => cells.push(cell),
            None => self.rows.push((name.into(), target, vec![cell])),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = self.rows.iter().map(|(name, ..)| name.chars().count()).max().unwrap_or(0);
        let mut line = |name: &str, cells: &[String], target: &str| {
            let cells: String = cells.iter().map(|cell| format!(" {cell:>11} |")).collect();
            writeln!(f, "| {name:width$} |{cells} {target:18} |")
        };
        line("", &self.titles, "Target")?;
        line("---", &vec!["---:".into(); self.titles.len()], "---")?;
        self.rows.iter().try_for_each(|(name, target, cells)| line(name, cells, target))
    }
}

/// Two or three significant digits.
fn number(value: f64) -> String {
    let decimals = [10.0, 1.0].iter().filter(|limit| value < **limit).count();
    format!("{value:.decimals$}")
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ 1.0.. => format!("{} s", number(seconds)),
        seconds @ 1e-4.. => format!("{} ms", number(seconds * 1e3)),
        seconds => format!("{:.0} µs", seconds * 1e6),
    }
}

pub fn bytes(count: usize) -> String {
    match count as f64 {
        count @ 1e6.. => format!("{} MB", number(count / 1e6)),
        count @ 1e3.. => format!("{} kB", number(count / 1e3)),
        count => format!("{count} B"),
    }
}

pub fn mib(value: f64) -> String {
    format!("{value:.1} MiB")
}

pub fn ratio(part: Duration, whole: Duration) -> String {
    fraction(part.div_duration_f64(whole))
}

pub fn fraction(share: f64) -> String {
    match share {
        share @ 0.1.. => format!("{share:.2}"),
        share => format!("1/{:.0}", share.recip()),
    }
}
