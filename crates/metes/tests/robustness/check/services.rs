//! The rules for writes to Services.

use super::history::Version;
use super::object::Object;
use super::{Author, Breach, Verdict};
use crate::accounts::Account;

/// Whether people have given `class` cause to give up its load balancer. A name that is no class's gives none.
pub(super) fn is_due(service: &Object, class: &str) -> bool {
    let names_another = |name: &str| name != class && Account::named(name).is_some();
    !service.wants_load_balancer()
        || match service.class() {
            Some(asked) => asked.strip_prefix("metes.dev/").is_none_or(names_another),
            None => service.label("metes.dev/class").is_some_and(names_another),
        }
}

/// Whether it is this class's to serve. A `Direct` class need not wait for the stamp.
pub(super) fn belongs_to(service: &Object, account: Account) -> bool {
    match service.owner() {
        Some(owner) => owner == account.name,
        None => account.is_direct() && service.class().is_none(),
    }
}

pub(super) fn judge(author: Author, old: &Version, new: &Version) -> Verdict {
    let (before, after) = (&old.object, &new.object);
    let (breach, effects) = match (author, before.owner()) {
        (Author::Ccm(account), _) => {
            let is_over = !before.wants_load_balancer() || before.is_releasing();
            // The last state of a deleted Service can still show an owner, if an accident took the condition just before.
            let has_let_go = new.is_end || after.owner().is_none() || after.is_cleaned_up();
            let ends_cleanup = (is_over || before.is_cleaned_up()) && has_let_go && !after.has_finalizer();
            let effects = vec![
                (!belongs_to(before, account), "a CCM wrote to it that does not own it"),
                (before.at("/spec") != after.at("/spec"), "a CCM changed its spec"),
                (before.owner_condition() != after.owner_condition() && !ends_cleanup, "a CCM changed its stamp"),
                (
                    before.has_owner_label() && !after.has_owner_label() && !ends_cleanup,
                    "a CCM removed its owner label",
                ),
            ];
            (Breach::ServiceRights, effects)
        }
        (Author::Controller, Some(owner)) if !before.is_cleaned_up() => {
            let leaves = after.owner() != Some(owner);
            let lets_go = leaves || (after.is_releasing() && !before.is_releasing());
            let effects = vec![
                (leaves && before.has_finalizer(), "it left its owner before the cleanup"),
                (lets_go && !is_due(before, owner), "it was taken from its owner unasked"),
            ];
            (Breach::Moved, effects)
        }
        _ => return Vec::new(),
    };
    effects.into_iter().filter(|(is_done, _)| *is_done).map(|(_, text)| (breach, text.into())).collect()
}
