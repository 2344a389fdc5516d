//! The Lease that stores the controller's signing key. Kubelets and users with the `edit` role cannot read it.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt};
use metes_api::keys;
use metes_policy::StampKey;

use crate::timed;

/// How many random bytes a key has. It is stored in hexadecimal.
pub const BYTES: usize = 32;

/// The key on `lease`, if it is well formed. Using a damaged key would invalidate every signature.
pub fn on(lease: &Lease) -> Option<StampKey> {
    let is_key = |text: &&String| text.len() == 2 * BYTES && text.bytes().all(|it| it.is_ascii_hexdigit());
    lease.annotations().get(keys::STAMP_KEY).filter(is_key).map(|text| StampKey::new(text))
}

/// The cluster's key. There is none until a controller has run.
pub async fn read(client: &Client) -> kube::Result<Option<StampKey>> {
    let leases = Api::<Lease>::namespaced(client.clone(), keys::NAMESPACE);
    Ok(timed(leases.get_opt(keys::STAMP_KEY_LEASE)).await?.as_ref().and_then(on))
}
