//! Provisioned and attested ownership. Each Node's own kubelet registers it and presents its evidence.

mod aws;
mod bootstrap;
mod command;
mod jwt;
mod minimum_evidence;
mod spiffe;
mod x509;
