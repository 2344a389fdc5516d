//! The API proxy beside each CCM.

mod delete_lock;
mod reads;
mod vendor_habits;
mod writes;
