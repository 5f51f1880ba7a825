use std::{
    env,
    io::{self, IsTerminal, Write},
};

use agent::logs::LogQueue;
use clap::{Args, ValueEnum};
use tracing::{Level, Metadata, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{self, MakeWriter},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::log_format::{PrintableFields, PrintableJson};

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub struct Logging {
    /// How each line on standard error is written
    #[arg(long, env = "PODFENCE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,

    /// The least severe lines to write: error, warn, info, debug or trace
    #[arg(long, env = "PODFENCE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    /// `verbose` raises the level to at least `debug`.
    pub fn start(&self, verbose: bool) -> io::Result<LogQueue> {
        let queue = LogQueue::start(io::stderr())?;
        let level = if verbose { self.log_level.max(Level::DEBUG) } else { self.log_level };
        // Whatever goes wrong in a library comes back as an error, which podfence logs once.
        let libraries = if level == Level::TRACE { LevelFilter::DEBUG } else { LevelFilter::OFF };
        let targets = Targets::new().with_default(libraries).with_target("podfence", level);
        let lines = fmt::layer()
            .with_writer(Queued(queue.clone(), Level::INFO))
            .with_target(false)
            .log_internal_errors(false);
        let colour =
            io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(colour).fmt_fields(PrintableFields).boxed(),
            Format::Json => lines.json().flatten_event(true).map_event_format(PrintableJson).boxed(),
        };
        tracing_subscriber::registry().with(lines.with_filter(targets)).init();
        Ok(queue)
    }
}

/// The formatter makes one write of each line.
struct Queued(LogQueue, Level);

impl MakeWriter<'_> for Queued {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0.clone(), self.1)
    }

    fn make_writer_for(&self, line: &Metadata<'_>) -> Self {
        Self(self.0.clone(), *line.level())
    }
}

impl Write for Queued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.push(self.1, line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
