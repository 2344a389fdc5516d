//! The inventory's answers about Nodes.

use metes_ccm::{Error, Existence, Instances, Machine, Node, Result, async_trait};

use crate::inventory::Current;

pub(crate) struct Machines(pub(crate) Current);

#[async_trait]
impl Instances for Machines {
    async fn describe(&self, node: &Node) -> Result<Option<Machine>> {
        let inventory = self.0.read();
        match (inventory.machine_of(node), inventory.machines.get(&node.name), &node.provider_id) {
            (None, Some(namesake), Some(id)) => Err(Error::new(format!(
                "the Node's providerID is {id:?}, but the inventory's machine with that name has {:?}, so that entry \
                 is ignored. A Node's providerID cannot change: correct the file, or delete the Node and join the \
                 machine again",
                namesake.provider_id
            ))
            .reason("ProviderIDMismatch")),
            (machine, ..) => Ok(machine.filter(|it| it.state != Existence::Gone).map(|it| it.describe())),
        }
    }

    /// A machine that is missing from the file is not reported as gone, because the file may be truncated. Neither is
    /// the machine of a Node with no providerID, which may be a replacement that joined before the file was updated.
    async fn existence(&self, node: &Node) -> Result<Existence> {
        let state = self.0.read().machine_of(node).map(|machine| machine.state);
        Ok(state.filter(|state| *state != Existence::Gone || node.provider_id.is_some()).unwrap_or(Existence::NotMine))
    }
}
