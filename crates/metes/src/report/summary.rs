//! Says in plain words what a class does.

use metes_api::{CloudClassSpec, ControllerType, Duty, Enforcement, Switch};
use metes_policy::list;

pub(crate) fn sentences(spec: &CloudClassSpec, is_new: bool) -> Vec<String> {
    let (controller, nodes) = (&spec.controller, &spec.nodes);
    let users = list(&controller.identities);
    let ccm = match controller.kind {
        ControllerType::None => "The class has no CCM.".into(),
        ControllerType::Direct => format!("The CCM runs as {users}, and sees every object because it has no gateway."),
        _ if controller.injection == Switch::Enabled => {
            format!("The CCM runs as {users}, and its new pods get a gateway.")
        }
        _ => format!("The CCM runs as {users}, and you must give it a gateway."),
    };
    let patterns = list(nodes.provider_ids.iter().map(|pattern| &pattern.0));
    let general = [
        Some(ccm),
        (controller.enforcement == Enforcement::Audit).then(|| "The guard only warns about this CCM's writes.".into()),
        (!nodes.provider_ids.is_empty()).then(|| format!("The class's Nodes have providerIDs such as {patterns}.")),
        (controller.routes == Switch::Enabled).then(|| "The CCM manages the routes to those Nodes.".into()),
        spec.services.default.then(|| "The class serves the Services that ask for no class.".into()),
        (!controller.companions.is_empty()).then(|| {
            format!("The companions {} may change only the class's Nodes and Services.", list(&controller.companions))
        }),
        (!spec.add_ons.is_empty())
            .then(|| format!("These add-ons run only on the class's Nodes: {}.", list(&spec.add_ons))),
        (!nodes.kubelet_addresses.is_empty())
            .then(|| format!("The CCM is not shown a kubelet's address in {}.", list(&nodes.kubelet_addresses))),
        (!spec.former_names.is_empty())
            .then(|| format!("The class replaces {}, whose CCM is stopped.", list(&spec.former_names))),
        (spec.adopt_existing && is_new)
            .then(|| "The class adopts the running Nodes and load balancers that it matches.".into()),
    ];
    let delegations = nodes.delegations.iter().map(|it| {
        let work = if it.duty == Duty::Initialize {
            "initializes the class's Nodes"
        } else {
            "deletes the class's dead Nodes"
        };
        format!("The CCM of class {} {work}.", it.class_name)
    });
    general.into_iter().flatten().chain(delegations).collect()
}
