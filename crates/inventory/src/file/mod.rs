//! From a file to an [`Inventory`], or to an error that names the line.

mod check;
mod names;
mod place;
#[cfg(test)]
mod tests;
mod written;

use std::io::Read;

use metes_yaml::{Error, File, Limits, Located};

use self::place::{Fault, Place};
use crate::Inventory;

/// A machine with every field is about 45 values and 300 bytes.
const LIMITS: Limits = Limits { mebibytes: 64, values: 10_000_000 };

pub(crate) fn read(name: String, source: impl Read) -> Result<Inventory, Error> {
    let file = File::read(name, source, LIMITS)?;
    let documents = file.documents::<written::Document>()?;
    if documents.is_empty() {
        // An empty file is more likely half written than intended.
        return Err(file.fault(None, "the file is empty; for an empty inventory, write `machines: []`"));
    }
    check::inventory(documents).map_err(|Fault { place, problem, earlier }| {
        let trees = file.documents::<Located>().unwrap_or_default();
        // A field that is missing, or comes from a merge key, is reported at the line of its parent.
        let line = |place: &Place| {
            let (tree, path) = (trees.get(place.document)?, place.path());
            (1..=path.len()).rev().find_map(|length| Some(tree.find(&path[..length])?.0))
        };
        let earlier = earlier.as_ref().and_then(line).map(|line| format!(" (see line {line})")).unwrap_or_default();
        file.fault(line(&place), format!("{place}: {problem}{earlier}"))
    })
}
