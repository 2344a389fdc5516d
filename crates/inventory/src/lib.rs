//! The built-in provider of metes: machines, address pools and BGP peers from a file.

mod allocate;
mod balancers;
mod bgp;
mod file;
mod handover;
mod instances;
mod inventory;
mod pool;
mod reload;

pub use inventory::Inventory;
use metes_ccm::{Cluster, Options, Provider};
pub use reload::Source;

/// The provider's name for `--cloud-provider`.
pub const NAME: &str = "inventory";

/// The provider for the inventory that `source` has read. It follows the file from now on.
pub fn provider(source: Source, cluster: Cluster, options: &Options) -> Provider {
    // Without metes, this CCM's Services cannot be told from the other CCM's, which use the same finalizer.
    let leaves_services = options.is_hybrid_cloud() && source.inventory.pools.is_empty();
    let mut provider = Provider::new();
    let current = source.follow(cluster.clone(), provider.metrics());
    if !leaves_services {
        let pools = balancers::Pools { current: current.clone(), cluster: cluster.clone(), ledger: Default::default() };
        provider = provider.load_balancers(pools);
    }
    let writer = options.class().unwrap_or(NAME).into();
    provider
        .instances(instances::Machines(current.clone()))
        .node_controller("bgp", bgp::Peerings { current: current.clone(), client: cluster.client(), writer })
        .provider_ids(move |id| current.read().has_provider_id(id))
}
