//! What the commands print.

use std::io::{ErrorKind, IsTerminal, Write};

use anyhow::Result;
use clap::ValueEnum;
use comfy_table::{Table, presets};
use serde::Serialize;

/// A machine-readable output format.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
}

impl Format {
    pub(crate) fn render(self, value: &impl Serialize) -> Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_saphyr::to_string(value)?,
        })
    }

    /// Objects in a form that kubectl applies.
    pub(crate) fn manifest(self, objects: &[serde_json::Value]) -> Result<String> {
        match self {
            Self::Json => self.render(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects})),
            Self::Yaml => yaml_documents(objects),
        }
    }
}

pub(crate) fn yaml_documents(objects: &[serde_json::Value]) -> Result<String> {
    Ok(objects.iter().map(|object| Format::Yaml.render(object)).collect::<Result<Vec<_>>>()?.join("---\n"))
}

/// Unlike `print!`, this does not panic on a closed pipe.
pub(crate) fn print(text: &str) -> Result<()> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Columns as kubectl prints them.
pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt() + "\n"
}

/// The color of a highlighted word, as its ANSI code.
#[derive(Clone, Copy)]
pub(crate) enum Tone {
    Bad = 31,
    Good = 32,
    Warning = 33,
}

impl Tone {
    /// Colors `text` if stdout is a terminal and `NO_COLOR` is not set.
    pub(crate) fn paint(self, text: &str) -> String {
        let wanted =
            std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        if wanted { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.into() }
    }
}
