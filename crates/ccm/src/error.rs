//! The error type of providers and of the runtime.

use std::{fmt, time::Duration};

use crate::Balancer;

/// What a provider's calls return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from a provider. `?` converts any other error. It never causes a deletion: the call is retried later.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    pub(crate) reason: Option<&'static str>,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) left: Option<Box<Balancer>>,
}

impl Error {
    /// Creates an error. The message appears in the log and in Events, so it must not contain secrets.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), reason: None, retry_after: None, left: None }
    }

    /// Sets the reason of the error's Event, one CamelCase word, instead of the controller's default. An error from
    /// `describe` causes an Event on an initialized Node only if it has a reason.
    #[must_use]
    pub fn reason(self, reason: &'static str) -> Self {
        Self { reason: Some(reason), ..self }
    }

    pub(crate) fn or_reason(self, reason: &'static str) -> Self {
        Self { reason: self.reason.or(Some(reason)), ..self }
    }

    /// Retries the call after `delay`, instead of using exponential backoff.
    #[must_use]
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }

    /// For an error from [`LoadBalancers::ensure`](crate::LoadBalancers::ensure): writes `balancer` to the Service even
    /// though the call failed, replacing the addresses that the Service has.
    #[must_use]
    pub fn leaving(self, balancer: Balancer) -> Self {
        Self { left: Some(Box::new(balancer)), ..self }
    }

    /// Puts `context` before the message.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let error: &dyn std::error::Error = &error;
        if let Some(error) = error.downcast_ref::<kube::Error>() {
            return Self::new(metes_client::describe(error));
        }
        Self::new(metes_client::causes(error))
    }
}
