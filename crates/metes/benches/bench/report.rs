//! The table of results.

use comfy_table::{Table, presets};

#[derive(Default)]
pub(crate) struct Report(Vec<[String; 5]>);

/// The value below which this fraction of `samples` lies.
pub(crate) fn quantile(samples: &[f64], fraction: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * fraction).ceil() as usize).clamp(1, sorted.len()) - 1]
}

pub(crate) fn megabytes(kib: u64) -> f64 {
    kib as f64 * 1024.0 / 1e6
}

impl Report {
    pub(crate) fn add(&mut self, what: &str, unit: &str, metes: f64, peer: Option<(&str, f64)>, goal: &str) {
        let beside = peer.map_or(String::new(), |(name, value)| format!("{value:.1} {unit} ({name})"));
        let ratio = peer.map_or(String::new(), |(_, value)| format!("{:.2}", metes / value));
        self.0.push([what.into(), format!("{metes:.1} {unit}"), beside, ratio, goal.into()]);
    }

    pub(crate) fn print(self) {
        let mut table = Table::new();
        table
            .load_style(presets::ASCII_MARKDOWN)
            .set_header(["What", "metes", "Peer", "Ratio", "Goal"])
            .add_rows(self.0);
        println!("{table}");
    }
}
