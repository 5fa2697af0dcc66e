//! The log. It never stops the program, and text from outside cannot forge a line of it.

use std::io::{self, Write};

use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::{EnvFilter, fmt::writer::BoxMakeWriter};

use crate::model::one_line;

/// Lines that may wait for a slow reader. Further ones are dropped.
const BACKLOG: usize = 32_768;

/// Gets one record with each write, and keeps it on one line.
struct Records;

impl Write for Records {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let line = one_line(String::from_utf8_lossy(record).trim_end()) + "\n";
        io::stderr().write_all(line.as_bytes()).ok();
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// For the span of a request, by which its lines are found.
pub(crate) fn new_request_id() -> String {
    crate::model::spell(rand::random(), 12)
}

/// Dropping the result writes out what is left.
pub fn start_log(default_filter: &str, as_json: bool) -> impl Sized + use<> {
    // A file has no reader to wait for, and so gets each line before a crash can lose it.
    let (writer, flush) = if std::path::Path::new("/dev/stderr").is_file() {
        (BoxMakeWriter::new(|| Records), None)
    } else {
        let (queue, flush) = NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).finish(Records);
        (BoxMakeWriter::new(queue), Some(flush))
    };
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| default_filter.into()))
        .with_target(false)
        .with_ansi(false)
        .with_writer(writer);
    if as_json {
        log.json().flatten_event(true).with_span_list(false).init()
    } else {
        log.init()
    }
    flush
}
