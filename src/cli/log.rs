//! Log lines on standard error: one line each, whatever text went into them.

mod outbox;

use std::fmt;
use std::os::unix::fs::MetadataExt;

use outbox::Outbox;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::base::text::printable;
use crate::config::LogLevel;

enum Style {
    /// The journal adds the time, and reads the priority from a prefix.
    Journal,
    Timed,
    Plain,
}

/// A service's lines go through an outbox, which is to be drained before the process ends.
pub fn start(level: Option<LogLevel>, is_service: bool) -> Option<Outbox> {
    let level = match level.unwrap_or(LogLevel::Info) {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info if is_service => Level::INFO,
        LogLevel::Info => Level::WARN,
        LogLevel::Debug => Level::DEBUG,
    };
    let style = if stderr_is_journal() {
        Style::Journal
    } else if is_service {
        Style::Timed
    } else {
        Style::Plain
    };
    let report_loss = |count| tracing::warn!("{count} lines were dropped while the log's reader stalled");
    let outbox = if is_service { Outbox::open(std::io::stderr(), report_loss).ok() } else { None };
    let writer = match outbox.clone() {
        Some(outbox) => BoxMakeWriter::new(move || outbox.clone()),
        None => BoxMakeWriter::new(std::io::stderr),
    };
    let lines = tracing_subscriber::fmt::layer().event_format(style).with_writer(writer).log_internal_errors(false);
    // Libraries log whole replies, and errors that we report ourselves.
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("kube_node_agent", level)).init();
    outbox
}

fn stderr_is_journal() -> bool {
    let stream = std::fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    std::env::var("JOURNAL_STREAM").is_ok_and(|journal| stream.is_ok_and(|stream| stream == journal))
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, DefaultFields> for Style {
    fn format_event(
        &self,
        context: &FmtContext<'_, S, DefaultFields>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let message = printable(&message);
        let level = *event.metadata().level();
        let (priority, word) = match level {
            Level::ERROR => (3, "error"),
            Level::WARN => (4, "warning"),
            Level::INFO => (6, "info"),
            _ => (7, "debug"),
        };
        match self {
            Style::Journal => writeln!(out, "<{priority}>{message}"),
            Style::Timed => writeln!(out, "{:.3} {level:5} {message}", jiff::Timestamp::now()),
            Style::Plain => writeln!(out, "{word}: {message}"),
        }
    }
}
