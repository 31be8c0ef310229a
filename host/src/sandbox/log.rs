//! What a plugin says, through `log`, standard output or standard error.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use serde::Serialize;
use wasmtime::component::{ComponentType, Lift};

use crate::resources::lock;

const MAX_LINE_BYTES: usize = 1024;
const LINES_PER_WINDOW: usize = 20;
const WINDOW: Duration = Duration::from_secs(10);
const LINES_KEPT: usize = 1000;
/// A failure's message is stored in the ledger for each record that fails.
const MAX_LAST_ERRORS_BYTES: usize = 400;
const LAST_LINES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ComponentType, Lift)]
#[serde(rename_all = "lowercase")]
#[component(enum)]
#[repr(u8)]
pub enum Level {
    #[component(name = "debug")]
    Debug,
    #[component(name = "info")]
    Info,
    #[component(name = "warn")]
    Warn,
    #[component(name = "error")]
    Error,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Error => "error",
        })
    }
}

/// Where all instances of one plugin send their lines.
pub struct Log(Mutex<Sink>);

enum Sink {
    Host { plugin: String, since: Instant, written: usize, dropped: u64 },
    Kept { lines: Vec<(Level, String)>, dropped: u64 },
}

impl Log {
    /// Writes to the host's log, at a limited rate.
    pub fn to_host(plugin: &str) -> Arc<Self> {
        let sink = Sink::Host { plugin: plugin.to_owned(), since: Instant::now(), written: 0, dropped: 0 };
        Arc::new(Self(Mutex::new(sink)))
    }

    /// Keeps the first lines for [`Self::take`].
    pub fn kept() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Sink::Kept { lines: Vec::new(), dropped: 0 })))
    }

    /// The lines that were kept, and how many more there were.
    pub fn take(&self) -> (Vec<(Level, String)>, u64) {
        match &mut *lock(&self.0) {
            Sink::Kept { lines, dropped } => (mem::take(lines), mem::take(dropped)),
            Sink::Host { .. } => (Vec::new(), 0),
        }
    }

    fn write(&self, level: Level, line: &str) {
        match &mut *lock(&self.0) {
            Sink::Kept { lines, .. } if lines.len() < LINES_KEPT => lines.push((level, printable(line))),
            Sink::Kept { dropped, .. } => *dropped += 1,
            Sink::Host { .. } if level == Level::Debug && !tracing::enabled!(tracing::Level::DEBUG) => {}
            Sink::Host { plugin, since, written, dropped } => {
                if since.elapsed() >= WINDOW {
                    if *dropped > 0 {
                        tracing::warn!(%plugin, lines = *dropped, "dropped lines that the plugin logged");
                    }
                    (*since, *written, *dropped) = (Instant::now(), 0, 0);
                }
                if *written == LINES_PER_WINDOW {
                    *dropped += 1;
                    return;
                }
                *written += 1;
                let line = printable(line);
                match level {
                    Level::Debug => tracing::debug!(%plugin, "plugin says: {line}"),
                    Level::Info => tracing::info!(%plugin, "plugin says: {line}"),
                    Level::Warn => tracing::warn!(%plugin, "plugin says: {line}"),
                    Level::Error => tracing::error!(%plugin, "plugin says: {line}"),
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

/// One instance's output. It remembers the last errors, which explain a trap.
#[derive(Clone)]
pub struct Console(Arc<Mutex<Lines>>);

struct Lines {
    log: Arc<Log>,
    /// The unfinished line of each stream.
    open: [Vec<u8>; 2],
    errors: VecDeque<String>,
    /// Go gives the cause first, and then a long trace.
    panic_line: Option<String>,
}

impl Console {
    pub fn new(log: Arc<Log>) -> Self {
        Self(Arc::new(Mutex::new(Lines { log, open: Default::default(), errors: VecDeque::new(), panic_line: None })))
    }

    pub fn log(&self, level: Level, message: &str) {
        lock(&self.0).write(level, message, level == Level::Error);
    }

    pub fn write(&self, stream: Stream, bytes: &[u8]) {
        let mut lines = lock(&self.0);
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            let open = &mut lines.open[stream as usize];
            open.extend_from_slice(&part[..part.len().min(MAX_LINE_BYTES - open.len())]);
            if part.ends_with(b"\n") {
                lines.end_line(stream);
            }
        }
    }

    /// Ends unfinished lines, and returns the last errors.
    pub fn close(&self) -> String {
        let mut lines = lock(&self.0);
        lines.end_line(Stream::Out);
        lines.end_line(Stream::Err);
        let mut text = lines.panic_line.take().unwrap_or_default();
        if text.is_empty() {
            for line in lines.errors.iter().rev() {
                if !text.is_empty() && text.len() + line.len() > MAX_LAST_ERRORS_BYTES {
                    break;
                }
                text = format!("{} {text}", line.trim());
            }
        }
        printable(shorten(text.trim_end(), MAX_LAST_ERRORS_BYTES))
    }
}

impl Lines {
    fn end_line(&mut self, stream: Stream) {
        let line = mem::take(&mut self.open[stream as usize]);
        let line = String::from_utf8_lossy(&line);
        match (line.trim_end(), stream) {
            ("", _) => {}
            (line, Stream::Out) => self.write(Level::Info, line, false),
            (line, Stream::Err) => self.write(Level::Warn, line, true),
        }
    }

    fn write(&mut self, level: Level, line: &str, is_error: bool) {
        let line = shorten(line, MAX_LINE_BYTES);
        self.log.write(level, line);
        if is_error {
            if line.starts_with("panic: ") || line.starts_with("fatal error: ") {
                self.panic_line = Some(line.to_owned());
            }
            if self.errors.len() == LAST_LINES {
                self.errors.pop_front();
            }
            self.errors.push_back(line.to_owned());
        }
    }
}

pub fn shorten(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Keeps a plugin's or a record's text from forging log lines or steering a terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|character| if character.is_control() { ' ' } else { character }).collect()
}
