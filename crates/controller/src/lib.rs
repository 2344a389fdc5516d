//! The metes controller: stamps each Node and Service with its owner, and keeps the guard.
