//! Has the API server check classes, which also applies the CRD's CEL rules and the cluster's admission policies.

use anyhow::{Context, Result};
use kube::{ResourceExt, api::PostParams};
use metes_api::CloudClass;
use metes_client::{code, timed};

use crate::cluster::{Cluster, api_error};

/// Fails if the API server would refuse one of the `given` classes. Returns a warning if the user may not ask. Checks
/// nothing while metes is not installed.
pub(super) async fn check(cluster: &Cluster, live: &[CloudClass], given: &[CloudClass]) -> Result<Option<String>> {
    let (api, params) = (cluster.all::<CloudClass>(), PostParams { dry_run: true, ..PostParams::default() });
    for class in given {
        let name = class.name_any();
        let outcome = match live.iter().find(|it| it.name_any() == name).cloned() {
            Some(present) if present.spec == class.spec => continue,
            Some(mut edited) => {
                edited.spec = class.spec.clone();
                timed(api.replace(&name, &params, &edited)).await
            }
            None => timed(api.create(&params, &CloudClass::new(&name, class.spec.clone()))).await,
        };
        match outcome {
            Err(error) if code(&error) == Some(404) => break,
            Err(error) if matches!(code(&error), Some(403 | 409)) => {
                return Ok(Some(format!("The API server has not checked class {name}: {}", api_error(error))));
            }
            outcome => {
                drop(outcome.map_err(api_error).with_context(|| format!("the API server would refuse class {name}"))?)
            }
        }
    }
    Ok(None)
}
