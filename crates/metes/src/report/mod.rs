//! What the commands tell the user.

pub(crate) mod confirm;
pub(crate) mod findings;
pub(crate) mod output;
