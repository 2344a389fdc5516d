//! The log of a process: its format, and a level for each module.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

/// The names of all modules of metes begin with this.
const OWN: &str = "metes";

/// How log lines are written.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[allow(missing_docs, reason = "clap would print each comment in --help")]
pub enum Format {
    Text,
    Json,
}

type ModuleLevel = Option<(String, LevelFilter)>;

/// An empty item sets nothing, so an empty `METES_LOG` is the same as none.
fn module_level(text: &str) -> Result<ModuleLevel, &'static str> {
    let (module, level) = text.trim().split_once('=').unwrap_or((OWN, text.trim()));
    match level.parse() {
        _ if text.trim().is_empty() => Ok(None),
        Ok(parsed) if !module.is_empty() && !level.is_empty() => Ok(Some((module.into(), parsed))),
        _ => Err("--log-level and METES_LOG take LEVEL or MODULE=LEVEL, with off, error, warn, info, debug or trace"),
    }
}

/// The flag that sets log levels.
#[derive(clap::Args)]
#[group(skip)]
pub struct Levels {
    /// Comma-separated log levels, each LEVEL or MODULE=LEVEL, such as warn,metes_controller::guard=debug
    #[arg(long, global = true, env = "METES_LOG", value_name = "LEVELS", value_delimiter = ',', value_parser = module_level)]
    log_level: Vec<ModuleLevel>,
}

impl Levels {
    fn filter(self, verbose: bool, others: LevelFilter) -> Targets {
        let own = if verbose { LevelFilter::DEBUG } else { LevelFilter::INFO };
        // metes reports the Kubernetes client's failures itself, and that client's debug lines can hold credentials.
        let defaults = Targets::new().with_default(others).with_target("kube", LevelFilter::OFF).with_target(OWN, own);
        defaults.with_targets(self.log_level.into_iter().flatten())
    }

    /// Starts logging to standard error, unless the program has set up its own log. `others` is the default level of
    /// modules outside metes.
    pub fn start(self, format: Format, verbose: bool, others: LevelFilter) {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let lines = if format == Format::Json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
        let _ = tracing_subscriber::registry().with(lines).with(self.filter(verbose, others)).try_init();
    }
}

/// The log fields `node` and `service`, for a key that is a Node's name or a Service's `namespace/name`.
pub fn node_or_service(key: &str) -> (Option<&str>, Option<&str>) {
    if key.contains('/') { (None, Some(key)) } else { (Some(key), None) }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn each_module_has_its_own_level_and_libraries_stay_quiet() {
        let filter = |levels: &[&str]| {
            let log_level = levels.iter().map(|text| module_level(text).unwrap()).collect();
            Levels { log_level }.filter(false, LevelFilter::OFF)
        };
        let chosen = filter(&["warn", "", "metes_controller::guard=debug"]);
        assert!(chosen.would_enable("metes_controller::guard::reconcile", &Level::DEBUG));
        assert!(chosen.would_enable("metes_controller::engine", &Level::WARN));
        assert!(!chosen.would_enable("metes_controller::engine", &Level::INFO));
        assert!(!filter(&["trace"]).would_enable("kube_client", &Level::ERROR));
        assert!(["verbose", "=debug", "metes=", "metes=loud"].iter().all(|text| module_level(text).is_err()));
    }
}
