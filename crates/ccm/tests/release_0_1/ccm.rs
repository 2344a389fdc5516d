//! The public items of `metes-ccm` 0.1.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::{Debug, Display},
    marker::PhantomData,
    net::IpAddr,
    path::Path,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1;
use kube::{Client, Config};
use metes_ccm::{
    Address, AddressType, Balancer, Cluster, Error, Existence, Instances, IpNet, LoadBalancerIngress, LoadBalancers,
    Machine, Node, NodeChange, NodeController, Options, Provider, Result, Route, Routes, Service, async_trait,
};
use prometheus_client::registry::Registry;
use serde::{Serialize, de::DeserializeOwned};

use crate::Auto;

// Each re-export and alias is the very type that it stands for. `async_trait` is used below.
const _: PhantomData<IpNet> = PhantomData::<ipnet::IpNet>;
const _: PhantomData<Service> = PhantomData::<v1::Service>;
const _: PhantomData<LoadBalancerIngress> = PhantomData::<v1::LoadBalancerIngress>;
const _: PhantomData<metes_ccm::kube::Client> = PhantomData::<Client>;
const _: PhantomData<metes_ccm::prometheus_client::registry::Registry> = PhantomData::<Registry>;
const _: PhantomData<Result<u8>> = PhantomData::<std::result::Result<u8, Error>>;
const _: PhantomData<Result<u8, u16>> = PhantomData::<std::result::Result<u8, u16>>;

implement!(Address, AddressType: Auto + Clone + Debug + Eq + Serialize + DeserializeOwned);
implement!(Balancer, Node: Auto + Clone + Debug + Default + PartialEq);
implement!(Machine, NodeChange: Auto + Clone + Debug + Default + Eq);
implement!(Route: Auto + Clone + Debug + Eq);
implement!(Existence: Auto + Copy + Debug + Eq);
implement!(Error: Auto + Clone + Debug + Display);
implement!(Options: Auto + Clone + Debug + clap::Args + clap::FromArgMatches);
implement!(Cluster: Send + Sync + Unpin + Clone + 'static);
implement!(Provider: Send + Sync + Unpin + Default + 'static);

// The traits can be objects, and they keep their supertraits.
implement!(Box<dyn Instances>, Box<dyn LoadBalancers>, Box<dyn Routes>, Box<dyn NodeController>: Send + Sync);

fields!(Address { kind: AddressType, address: String });
fields!(Balancer { ingress: Vec<LoadBalancerIngress>, annotations: BTreeMap<String, Option<String>>, .. });
fields!(Machine {
    provider_id: String,
    instance_type: Option<String>,
    region: Option<String>,
    zone: Option<String>,
    addresses: Vec<Address>,
    labels: BTreeMap<String, String>,
    keeps_labels: bool,
    ..
});
fields!(Node {
    name: String,
    uid: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    provider_id: Option<String>,
    addresses: Vec<Address>,
    pod_cidrs: Vec<IpNet>,
    ready: bool,
    ..
});
fields!(NodeChange {
    annotations: BTreeMap<String, Option<String>>,
    labels: BTreeMap<String, Option<String>>,
    warning: Option<(&'static str, String)>,
    ..
});
fields!(Route { id: String, destination: IpNet, node: Option<String>, next_hop: Option<IpAddr>, .. });

variants!(Existence: Running, Stopped, Gone, NotMine);

// `AddressType` is not exhaustive, so it may gain variants.
const _: [AddressType; 5] = {
    use AddressType::{ExternalDNS, ExternalIP, Hostname, InternalDNS, InternalIP};
    [Hostname, InternalIP, ExternalIP, InternalDNS, ExternalDNS]
};

signatures! {
    AddressType::Other: fn(String) -> AddressType;
    Address::ip: fn(&Address) -> Option<IpAddr>;
    Cluster::name: fn(&Cluster) -> &str;
    Cluster::cloud_config: fn(&Cluster) -> Option<&Path>;
    Cluster::client: fn(&Cluster) -> Client;
    Cluster::refresh: fn(&Cluster);
    Cluster::load_balancer_addresses: fn(&Cluster) -> Vec<(IpAddr, Arc<str>)>;
    Error::reason: fn(Error, &'static str) -> Error;
    Error::retry_after: fn(Error, Duration) -> Error;
    Error::leaving: fn(Error, Balancer) -> Error;
    Node::is_initialized: fn(&Node) -> bool;
    Node::has_taint: fn(&Node, &str) -> bool;
    Options::cloud_provider: fn(&Options) -> Option<&str>;
    Options::cloud_config: fn(&Options) -> Option<&Path>;
    Options::is_hybrid_cloud: fn(&Options) -> bool;
    Options::class: fn(&Options) -> Option<&str>;
    Provider::new: fn() -> Provider;
    Provider::metrics: fn(&mut Provider) -> &mut Registry;
    Route::new: fn(IpNet, Option<String>) -> Route;
    metes_ccm::is_reserved_label: fn(&str) -> bool;
}

/// Holds generic functions to their bounds: each is called from a wrapper that knows no more of its arguments.
macro_rules! generic {
    ($($($function:ident)::+($($argument:ident: $type:ty),+) -> $output:ty;)+) => {
        $(const _: () = {
            fn _wrapper($($argument: $type),+) -> $output {
                $($function)::+($($argument),+)
            }
        };)+
    };
}

generic! {
    Address::new(kind: AddressType, address: impl Into<String>) -> Address;
    Balancer::at(addresses: impl IntoIterator<Item = IpAddr>) -> Balancer;
    Error::new(message: impl Display) -> Error;
    Error::context(error: Error, context: impl Display) -> Error;
    Error::from(error: impl std::error::Error + 'static) -> Error;
    Machine::new(provider_id: impl Into<String>) -> Machine;
    Provider::instances(provider: Provider, part: impl Instances) -> Provider;
    Provider::load_balancers(provider: Provider, part: impl LoadBalancers) -> Provider;
    Provider::routes(provider: Provider, part: impl Routes) -> Provider;
    Provider::node_controller(provider: Provider, name: &'static str, part: impl NodeController) -> Provider;
    Provider::provider_ids(provider: Provider, is_own: impl Fn(&str) -> bool + Send + Sync + 'static) -> Provider;
    metes_ccm::main(name: &'static str, build: impl AsyncFnOnce(Cluster) -> Result<Provider>) -> ExitCode;
    metes_ccm::run(
        name: &'static str,
        options: Options,
        config: Config,
        build: impl AsyncFnOnce(Cluster) -> Result<Provider>,
        stop: impl Future<Output = ()>
    ) -> impl Future<Output = Result<()>>;
}

/// The future of `run` can be spawned if its arguments can.
fn _spawnable(options: Options, config: Config) -> impl Future<Output = Result<()>> + Send + 'static {
    metes_ccm::run("rack", options, config, async |_| Ok(Provider::new()), async {})
}

/// Implements only the required methods. It derives nothing, so that a new supertrait fails too.
struct Least;

/// Implements every method.
struct Most;

/// Implements a trait for both types, which holds each method to its signature.
macro_rules! methods {
    ($name:ident { $($required:tt)+ } $(provided { $($provided:tt)+ })?) => {
        #[async_trait]
        impl $name for Least { $($required)+ }

        #[async_trait]
        impl $name for Most { $($required)+ $($($provided)+)? }
    };
}

methods! {
    Instances {
        async fn describe(&self, _: &Node) -> Result<Option<Machine>> { Ok(None) }
        async fn existence(&self, _: &Node) -> Result<Existence> { Ok(Existence::NotMine) }
    } provided {
        fn batch_size(&self) -> usize { 2 }
        async fn describe_all(&self, _: &[Arc<Node>]) -> Result<HashMap<String, Machine>> { Ok([].into()) }
        async fn existence_of_all(&self, _: &[Arc<Node>]) -> Result<HashMap<String, Existence>> { Ok([].into()) }
    }
}

methods! {
    LoadBalancers {
        async fn ensure(&self, _: &Service, _: &[Arc<Node>]) -> Result<Balancer> { Ok(Balancer::default()) }
        async fn delete(&self, _: &Service) -> Result<()> { Ok(()) }
    } provided {
        async fn update(&self, _: &Service, _: &[Arc<Node>]) -> Result<()> { Ok(()) }
        fn leftovers(&self, _: &Service) -> Vec<String> { Vec::new() }
        fn has_backends(&self) -> bool { false }
    }
}

methods! {
    Routes {
        async fn list(&self) -> Result<Vec<Route>> { Ok(Vec::new()) }
        async fn create(&self, _: IpNet, _: &Node) -> Result<()> { Ok(()) }
        async fn delete(&self, _: &Route) -> Result<()> { Ok(()) }
    }
}

methods! {
    NodeController {
        async fn reconcile(&self, _: &Node) -> Result<NodeChange> { Ok(NodeChange::default()) }
    }
}

implement!(Least, Most: Instances + LoadBalancers + Routes + NodeController);

/// A provider that leaves these methods out relies on their answers.
#[test]
fn provided_methods_keep_their_answers() {
    assert_eq!(Instances::batch_size(&Least), 1);
    assert!(LoadBalancers::has_backends(&Least));
    assert!(LoadBalancers::leftovers(&Least, &Service::default()).is_empty());
}
