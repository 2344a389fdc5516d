//! Reads YAML and JSON as people save them: any line ends, a BOM, UTF-16, anchors and empty documents.

mod aliases;
mod located;

use std::io::Read;

pub use located::Located;
use serde::de::DeserializeOwned;
use serde_saphyr::{Error as Failure, Location, Spanned};

const DEPTH_LIMIT: usize = 64;

/// An error in a file. The message begins with the file's name and, if known, the line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// How large a file may be, with its aliases expanded.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The size in MiB.
    pub mebibytes: usize,
    /// The number of keys and values.
    pub values: usize,
}

/// The text of a file.
pub struct File {
    /// The file's name in error messages.
    pub name: String,
    text: String,
    limits: Limits,
}

impl File {
    /// Reads no more of `source` than the limit allows.
    pub fn read(name: String, source: impl Read, limits: Limits) -> Result<Self, Error> {
        let (mut bytes, most) = (Vec::new(), limits.mebibytes << 20);
        let read = source.take(most as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|error| Error(format!("cannot read {name}: {error}")))?;
        if bytes.len() > most {
            return Err(Error(format!("{name} is over the limit of {} MiB; split it", limits.mebibytes)));
        }
        let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
        if damaged || text.contains('\0') {
            return Err(Error(format!("{name} is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8")));
        }
        // Files that were joined with `cat` each bring their own byte order mark.
        let file = Self { text: text.replace("\r\n", "\n").replace("\n\u{feff}", "\n"), name, limits };
        // Every anchor begins with `&`, and a file that has none is not worth a second pass.
        match file.text.contains('&').then(|| aliases::first_excess(&file.text, limits)).flatten() {
            Some(line) => Err(file.fault(Some(line), file.too_large())),
            None => Ok(file),
        }
    }

    fn too_large(&self) -> String {
        let Limits { mebibytes, values } = self.limits;
        format!(
            "with its aliases expanded, the file is over {mebibytes} MiB or {values} values, or is nested deeper than \
             {DEPTH_LIMIT} levels"
        )
    }

    /// The file's documents, without empty ones. JSON is valid YAML, so one parser reads both.
    pub fn documents<T: DeserializeOwned>(&self) -> Result<Vec<T>, Error> {
        self.parse().map_err(|error| self.fault(error.location().map(|place| place.line()), self.explain(&error)))
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<Vec<T>, Box<Failure>> {
        let Limits { mebibytes, values } = self.limits;
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: DEPTH_LIMIT,
                max_nodes: values,
                max_events: 4 * values,
                max_total_scalar_bytes: mebibytes << 20,
                max_documents: values,
                max_aliases: values,
                max_anchors: values,
                max_merge_keys: values,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: values },
            // kubectl reads `defaultMode: 0640` as octal.
            legacy_octal_numbers: true,
            emit_comments: false,
            with_snippet: false,
        };
        serde_saphyr::from_str_multiple_with_options(&self.text, options).map_err(Box::new)
    }

    fn explain(&self, error: &Failure) -> String {
        match error {
            Failure::AliasError { error, .. } => self.explain(error),
            Failure::Budget { .. }
            | Failure::AliasReplayCounterOverflow { .. }
            | Failure::AliasReplayLimitExceeded { .. }
            | Failure::AliasExpansionLimitExceeded { .. }
            | Failure::AliasReplayStackDepthExceeded { .. } => self.too_large(),
            Failure::Unexpected { expected, location } => {
                let form = match *expected {
                    "mapping start" => "a mapping, as in {key: value}",
                    "sequence start" => "a list, as in [one, two]",
                    "scalar" | "string scalar" => "a single value, not a list or a mapping",
                    other => other,
                };
                let start = |at: &Location| (at.line(), at.column());
                let trees = self.parse::<Spanned<Located>>().unwrap_or_default();
                let tree = trees.iter().rfind(|tree| start(&tree.defined) <= start(location));
                let path = tree.map(|tree| tree.value.path_at(start(location))).filter(|path| !path.is_empty());
                let field = path.map(|path| format!("{}: ", path.trim_start_matches('.'))).unwrap_or_default();
                format!("{field}the value must be {form}")
            }
            _ => error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
        }
    }

    /// An error about one line, or about the whole file.
    pub fn fault(&self, line: Option<u64>, problem: impl std::fmt::Display) -> Error {
        Error(format!("{}{}: {problem}", self.name, line.map(|line| format!(":{line}")).unwrap_or_default()))
    }
}
