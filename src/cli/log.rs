//! Log lines on standard error: one line each, whatever text went into them.

use std::os::unix::fs::MetadataExt;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{fmt, io, thread};

use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::base::text::printable;
use crate::config::LogLevel;

/// The queue reserves 32 bytes for each at the start, so the crate's default of 128,000 would cost 4 MB.
const QUEUED_LINES: usize = 2000;
static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

enum Style {
    /// The journal adds the time, and reads the priority from a prefix.
    Journal,
    Timed,
    Plain,
}

/// A service's lines are written by a thread of their own, so that a stalled reader blocks nothing else. Pass the
/// guard to [`finish`] before the process ends.
pub fn start(level: Option<LogLevel>, is_service: bool) -> Option<WorkerGuard> {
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
    let (writer, guard) = if is_service {
        let builder = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).thread_name("log");
        let (queue, guard) = builder.finish(Sink { reported: 0 });
        DROPPED.get_or_init(|| queue.error_counter());
        (BoxMakeWriter::new(queue), Some(guard))
    } else {
        (BoxMakeWriter::new(io::stderr), None)
    };
    let lines = tracing_subscriber::fmt::layer().event_format(style).with_writer(writer).log_internal_errors(false);
    // Libraries log whole replies, and errors that we report ourselves.
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("kube_node_agent", level)).init();
    guard
}

/// Waits up to a second for the last lines. The guard is dropped on another thread because, if the queue is full, it
/// prints to standard output, which under systemd is the same stalled stream.
pub fn finish(guard: WorkerGuard) {
    let (alive, ended) = mpsc::channel::<()>();
    thread::Builder::new().spawn(move || drop((guard, alive))).ok();
    ended.recv_timeout(Duration::from_secs(1)).ok();
}

/// Standard error, which also logs how many lines the queue has dropped.
struct Sink {
    reported: usize,
}

impl io::Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write(line)
    }

    /// The thread calls this whenever it has emptied the queue.
    fn flush(&mut self) -> io::Result<()> {
        let total = DROPPED.get().map_or(0, ErrorCounter::dropped_lines);
        if let count @ 1.. = total - std::mem::replace(&mut self.reported, total) {
            tracing::warn!("{count} lines were dropped while the log's reader stalled");
        }
        Ok(())
    }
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
