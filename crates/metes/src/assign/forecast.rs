//! What an assignment will do, by the controller's own decisions.

use metes_api::{ClassName, keys};
use metes_policy::{
    Class, Classes, Labels,
    node::{self, Node},
    service::{self, Service},
};

/// What will happen, or why nothing would.
pub(super) type Forecast = Result<String, String>;

pub(super) fn for_node(node: &Node, class: &Class, classes: &Classes) -> Forecast {
    let name = &class.name;
    let asked = Node { labels: node.labels.with(keys::REQUESTED_CLASS, Some(name.as_str())), ..node.clone() };
    if class.trial {
        return Err(format!("class {name} is a trial; lend it Nodes with `metes try --nodes`, which gives them back"));
    }
    match node::decide(&asked, classes).why {
        node::Why::RequestRefused(refusal) => {
            let id = node.provider_id.as_ref().map(|id| format!(" (providerID: {id:?})")).unwrap_or_default();
            return Err(format!("class {name} {refusal}{id}"));
        }
        node::Why::Ignored(label) => return Err(format!("it has the label {label}; remove that first")),
        _ => {}
    }
    let duty = if class.has_ccm() {
        "whose CCM may delete it if it goes silent and that cloud does not know it"
    } else {
        "so no CCM will touch it"
    };
    Ok(match node::Stamp::read(node.labels.iter()).owner {
        Some(owner) if owner == *name => format!("stays with {name}, now by request"),
        Some(owner) => format!("leaves {owner} and its load balancers, and goes to {name}, {duty}"),
        None => format!("goes to {name}, {duty}"),
    })
}

pub(super) fn for_service(service: &Service, namespace: &Labels, name: &ClassName, classes: &Classes) -> Forecast {
    let vendors = classes.get(name.as_str()).map_or(&[][..], |class| &class.spec.services.load_balancer_classes);
    if let Some(class) = service.class.as_deref()
        && class.strip_prefix(keys::LOAD_BALANCER_CLASS_PREFIX) != Some(name.as_str())
        && !vendors.iter().any(|own| own == class)
    {
        return Err(format!("its loadBalancerClass {class:?} decides, and cannot be changed; create the Service anew"));
    }
    let asked = Service { labels: service.labels.with(keys::CLASS, Some(name.as_str())), ..service.clone() };
    let decision = service::decide(&asked, namespace, classes);
    let goes = decision.stamp.as_ref().is_some_and(|stamp| stamp.owner == *name || stamp.releasing);
    Ok(match (decision.why, &service.stamp) {
        (service::Why::NoLoadBalancer, _) => return Err("it is not of type LoadBalancer, or is being deleted".into()),
        (service::Why::Refused(_, refusal), _) => return Err(format!("class {name} {refusal}")),
        _ if !goes => return Err(format!("class {name} cannot have it: see its Events")),
        (service::Why::Moving(_), Some(stamp)) => format!(
            "{} deletes its load balancer, then {name} makes a new one: the address changes, and traffic stops in between",
            stamp.owner
        ),
        (_, Some(stamp)) if stamp.owner == *name => format!("stays with {name}"),
        _ if service.has_address => {
            format!(
                "goes to {name}. If that cloud made its load balancer, the address stays; if not, it changes and the old one leaks"
            )
        }
        _ => format!("goes to {name}"),
    })
}
