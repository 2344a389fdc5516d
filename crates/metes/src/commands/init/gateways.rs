//! Says how each proposed class's CCM gets its gateway, and turns injection on where that is safe.

use anyhow::Result;
use metes_api::INJECTING;
use metes_controller::PodRole;
use metes_policy::{Classes, node, routes};
use serde_json::json;

use super::{Mode, Proposal};
use crate::{
    install::manifest,
    launch::{
        recognize::role,
        workload::{Ccm, user},
    },
};

/// A CCM for which a Scoped class is proposed.
pub(super) struct Adopted<'a> {
    pub(super) class: String,
    pub(super) ccm: &'a Ccm<'a>,
    /// Whether some running Nodes may be this CCM's, although the class's patterns do not match them.
    pub(super) may_lack_nodes: bool,
}

/// Why the CCM must not get its gateway until the user has acted, if anything stands in the way.
fn obstacle(adopted: &Adopted<'_>, all: &[Ccm<'_>], proposal: &Proposal<'_>, classes: &Classes) -> Option<String> {
    let (ccm, class) = (adopted.ccm, classes.get(&adopted.class)?);
    if let PodRole::Refused(why) = role(ccm.pod(), None) {
        return Some(why);
    }
    if let Some(other) = all.iter().find(|it| it.label() != ccm.label() && user(it.workload) == user(ccm.workload)) {
        let other = other.label();
        return Some(format!(
            "{other} has the same ServiceAccount, so both CCMs would act as one class. Give each its own"
        ));
    }
    if let Some(Err(why)) = ccm.line.route_range().map(|_| routes::check(class, None)) {
        return Some(format!("its CCM manages routes, but {why}"));
    }
    let is_contested =
        proposal.snapshot.nodes.iter().any(|it| node::decide(it, classes).contenders(it).contains(&class.name));
    (adopted.may_lack_nodes || is_contested).then(|| {
        "its CCM would remove each Node that the class does not own from the load balancers. Correct the providerIDs \
         or assign the Nodes, and check the result with `metes status`"
            .into()
    })
}

pub(super) fn propose(proposal: &mut Proposal<'_>, adopted: &[Adopted<'_>], all: &[Ccm<'_>]) -> Result<()> {
    let classes = proposal.resolved()?;
    for one @ Adopted { class, ccm, .. } in adopted {
        let obstacle = obstacle(one, all, proposal, &classes);
        if let Some(user) = ccm.identity_for_nodes().filter(|_| proposal.mode != Mode::Renaming) {
            proposal.role_bindings.push(manifest::ccm_binding(
                class,
                ccm.namespace().unwrap_or_default(),
                ccm.service_account(),
            ));
            // Until the CCM has its gateway, this keeps it from initializing Nodes.
            proposal.edit(class, &json!({"controller": {"formerIdentities": obstacle.is_none().then_some([user])}}));
        }
        let step = match (proposal.mode, obstacle) {
            (Mode::Renaming, _) => {
                format!("Put that CCM behind a gateway: metes inject --class {class} -f ITS_MANIFEST")
            }
            _ if ccm.is_scoped() => {
                "That CCM already has a gateway, so give this class the name in its --class.".into()
            }
            (Mode::Admission, Some(why)) => {
                format!("That workload gets no gateway yet, because {why}. Then set controller.injection: Enabled.")
            }
            (Mode::Offline, Some(why)) => format!("Do not give that workload a gateway yet, because {why}."),
            (Mode::Offline, None) => format!(
                "The API server does not serve MutatingAdmissionPolicy, so change that CCM's manifest: metes inject \
                 --in-place --no-class --class {class} -f ITS_MANIFEST"
            ),
            (Mode::Admission, None) => {
                proposal.edit(class, &json!({"controller": {"injection": "Enabled"}}));
                proposal.commands.push(format!("kubectl wait --for=condition={INJECTING} cloudclass/{class}"));
                proposal.commands.extend(ccm.restart_command());
                "Each new pod of that CCM gets its gateway.".into()
            }
        };
        proposal.notes.push(format!("Class {class} is for {}. {step}", ccm.label()));
    }
    Ok(())
}
