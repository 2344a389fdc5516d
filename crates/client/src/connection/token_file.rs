//! A kubeconfig's `tokenFile`, or a pod's token. kube's reader keeps a final newline, which no header may contain.

use std::time::{Duration, Instant};

use http::HeaderValue;
use kube::config::AuthInfo;
use parking_lot::Mutex;

/// How often the file is read again, because the kubelet replaces a pod's token.
const PERIOD: Duration = Duration::from_secs(10);

pub(super) struct TokenFile {
    path: String,
    latest: Mutex<(HeaderValue, Instant)>,
}

fn read(path: &str) -> Result<HeaderValue, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read the token file {path}: {error}"))?;
    let header = HeaderValue::try_from(format!("Bearer {}", text.trim())).ok().filter(|_| !text.trim().is_empty());
    let mut header = header.ok_or_else(|| format!("the token file {path} must contain one token, on one line"))?;
    header.set_sensitive(true);
    Ok(header)
}

impl TokenFile {
    /// Takes the token file out of `user`, unless an inline token overrides it. The file overrides an exec plugin.
    pub(super) fn take(user: &mut AuthInfo) -> kube::Result<Option<Self>> {
        let Some(path) = user.token_file.take().filter(|_| user.token.is_none()) else { return Ok(None) };
        user.exec = None;
        let header = read(&path).map_err(|error| kube::Error::Service(error.into()))?;
        Ok(Some(Self { path, latest: Mutex::new((header, Instant::now())) }))
    }

    /// The `Authorization` header. While the file cannot be read, the last token stays in use.
    pub(super) fn header(&self) -> HeaderValue {
        let (header, read_at) = &mut *self.latest.lock();
        if read_at.elapsed() >= PERIOD {
            *read_at = Instant::now();
            if let Ok(new) = read(&self.path) {
                *header = new;
            }
        }
        header.clone()
    }
}
