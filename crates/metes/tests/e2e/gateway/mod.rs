//! The API proxy beside each CCM.

mod delete_lock;
mod metrics;
mod reads;
mod restart;
mod vendor_habits;
mod writes;
