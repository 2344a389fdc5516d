//! The controller as a process, and beside objects that it cannot write.

mod process;
mod stalls;
