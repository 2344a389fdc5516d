//! The ways in which a CCM is started: by `metes run`, by `metes try`, as a pod, and by a platform.

mod embedded_controller;
mod hybrid;
mod platforms;
mod pods;
mod run;
mod trial;
mod trial_loans;
