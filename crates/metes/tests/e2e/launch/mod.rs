//! The commands that start a CCM: `metes run` and `metes try`.

mod hybrid;
mod run;
pub(crate) mod trial;
mod trial_loans;
