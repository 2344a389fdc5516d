//! The commands that start a CCM: `metes run` and `metes try`.

mod embedded_controller;
mod hybrid;
mod run;
mod trial;
mod trial_loans;
