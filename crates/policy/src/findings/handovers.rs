//! Whether each handover has finished, and each former name means one class.

use metes_api::keys;

use super::{Holdings, Problem};
use crate::{Class, Classes, handover::Step, list};

/// What remains to be done about a class that another has replaced.
pub(super) fn replaced(class: &Class, owned: &Holdings<'_>, classes: &Classes) -> Problem {
    let Class { name, handover, .. } = class;
    let unfinished =
        |message: String, fix: String| Problem::of_class(name, "HandoverUnfinished", message).with_fix(fix);
    let Some(successor) = class.successor.as_ref().and_then(|successor| classes.get(successor.as_str())) else {
        let (key, cause) = (keys::HANDOVER, "stops this class's CCM, but no class lists this one in spec.formerNames");
        let has_lost_its_nodes = owned.nodes.is_empty() && !owned.services.is_empty();
        return if !owned.heirs.is_empty() || has_lost_its_nodes {
            let message = format!(
                "The annotation {key} {cause}. Another class has objects of this one. Do not remove the annotation, \
                 because load balancers would be replaced or lose their backends. Finish the handover."
            );
            let hint = if owned.heirs.is_empty() {
                "has this class's Nodes".into()
            } else {
                format!("is one of: {}", list(&owned.heirs))
            };
            unfinished(message, format!("metes handover {name} CLASS  # CLASS {hint}"))
        } else {
            let message = format!(
                "The annotation {key} {cause}. If it was copied by mistake, remove it, and restart the class's CCM."
            );
            unfinished(message, format!("kubectl annotate cloudclass {name} {key}-"))
        };
    };
    let next = &successor.name;
    if successor.terminating {
        let message = format!("Class {next} has replaced this class, but is being deleted. Hand its objects back.");
        unfinished(message, format!("metes handover {next} {name}"))
    } else if *handover == Some(Step::Services) && owned.nodes.is_empty() && owned.services.is_empty() {
        let message = format!(
            "Class {next} has replaced this class. Delete the workload of this class's CCM first, because the guard \
             stops restricting that CCM when the class is gone. Then delete the class."
        );
        let fix = format!("kubectl delete cloudclass {name}");
        Problem::of_class(name, "HandedOver", message).with_fix(fix).fault_if(false)
    } else {
        let way_back = match handover {
            None => " If you want no handover, remove this class's name from that field.",
            Some(_) => "",
        };
        let message = format!(
            "Class {next} lists this class in spec.formerNames, so this class's CCM is stopped, but the handover has \
             not finished.{way_back}"
        );
        unfinished(message, format!("metes handover {name} {next}"))
    }
}

/// The classes that list a former name which means another class. There is no fix, because either may be the wrong one.
pub(super) fn shared_names(classes: &Classes) -> Vec<Problem> {
    let listed = classes.iter().flat_map(|class| class.spec.former_names.iter().map(move |former| (class, former)));
    let found = listed.filter(|(class, _)| !class.is_replaced()).filter_map(|(Class { name, .. }, former)| {
        let holder = classes.successor(former.as_str()).filter(|holder| *holder != name)?;
        let message = format!(
            "Class {holder} also lists {former} in spec.formerNames, and gets each new object that asks for that name. \
             Remove the name from the class that did not replace {former}. A Service of that class that asks for the \
             name then gets a new load balancer."
        );
        Some(Problem::of_class(name, "FormerNameConflict", message))
    });
    found.collect()
}
