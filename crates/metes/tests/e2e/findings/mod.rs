//! The one list of findings: what it has for broken and for healthy clusters, and where it shows.

mod reporting;
mod table;
