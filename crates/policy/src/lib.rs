//! The decisions of metes as pure functions: who owns, who may, who sees.
