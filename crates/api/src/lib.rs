//! The CloudClass API of metes, and the labels and conditions that it writes.
