//! The key that signs the second record of each owner.
//!
//! A kubelet can write its Node's conditions, and a namespace's editor can write a Service's labels. The signature
//! distinguishes the controller's records from forged ones, and binds each record to one object's UID.

use std::{fmt, sync::Arc};

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};

/// A signature has 128 bits, so that it fits into a label's value beside a digest.
const SIGNATURE_BYTES: usize = 16;

/// A secret that the controller shares with the gateways.
#[derive(Clone, PartialEq, Eq)]
pub struct StampKey(Arc<str>);

impl fmt::Debug for StampKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("StampKey")
    }
}

impl StampKey {
    /// The key that is stored as `text`.
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// The key as it is stored.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn sign(&self, uid: &str, record: &str) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        let tag = hmac::sign(&key, format!("{uid} {record}").as_bytes());
        tag.as_ref().iter().take(SIGNATURE_BYTES).map(|byte| format!("{byte:02x}")).collect()
    }

    pub(crate) fn has_signed(&self, uid: &str, record: &str, signature: &str) -> bool {
        verify_slices_are_equal(self.sign(uid, record).as_bytes(), signature.as_bytes()).is_ok()
    }
}
