//! The metes gateway: an API proxy that shows a cloud controller manager only what is its own.
