//! A failure that is tried again later.

use std::{fmt, time::Duration};

use crate::Balancer;

/// What a provider's calls return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. `?` makes one of any other error. It never deletes anything: the call is made again later.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    pub(crate) reason: Option<&'static str>,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) left: Option<Box<Balancer>>,
}

impl Error {
    /// With a message for the log and the object's Events, which must therefore hold no secret.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), reason: None, retry_after: None, left: None }
    }

    /// Gives its Event this reason, one word in CamelCase, in place of the controller's. From `describe`, it also
    /// makes an Event on a Node that is initialised.
    #[must_use]
    pub fn reason(self, reason: &'static str) -> Self {
        Self { reason: Some(reason), ..self }
    }

    pub(crate) fn or_reason(self, reason: &'static str) -> Self {
        Self { reason: self.reason.or(Some(reason)), ..self }
    }

    /// Has the call repeated after `delay`, in place of a growing backoff.
    #[must_use]
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }

    /// From [`LoadBalancers::ensure`](crate::LoadBalancers::ensure): has the Service show `balancer` meanwhile, in place
    /// of what it has.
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
