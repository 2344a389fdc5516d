//! Makes a companion list a collection again when the filter on it has changed, although none of its objects has.

use std::collections::BTreeMap;

use http::StatusCode;

use crate::{
    rejection::{Rejection, Result},
    route::Query,
};

/// The filter with which the companion has last listed each collection.
#[derive(Default)]
pub(crate) struct Caches<F>(BTreeMap<String, F>);

impl<F: PartialEq> Caches<F> {
    /// Notes a new list, and refuses a request that continues one that had another filter.
    pub(super) fn admit(&mut self, path: &str, query: &Query, filter: F) -> Result<()> {
        let collection = format!("{path}?{}", query.only(&["labelSelector", "fieldSelector"]).encode());
        let has_version = query.get("resourceVersion").is_some_and(|it| !["", "0"].contains(&it));
        let resumes = query.flag("watch") && has_version && !query.flag("sendInitialEvents");
        if !resumes && query.get("continue").is_none() {
            self.0.insert(collection, filter);
        } else if self.0.get(&collection) != Some(&filter) {
            return Err(Rejection::new(StatusCode::GONE, "what this companion may see has changed; list again"));
        }
        Ok(())
    }
}
