//! The Service masks: applies [`metes_policy::service::View`] to encoded objects.

use metes_policy::service::{Role, Service, Viewer};

use crate::wire::{Message, Result, field::*};

const TYPE_LOAD_BALANCER: &str = "LoadBalancer";
const TYPE_CLUSTER_IP: &str = "ClusterIP";

/// The facts of a Service. Each argument is a whole Service, from which only the part of that name is read.
pub(crate) fn facts(metadata: &impl Message, spec: &impl Message, status: &impl Message) -> Result<Service> {
    let (metadata, spec, status) = (metadata.child(METADATA)?, spec.child(SPEC)?, status.child(STATUS)?);
    let mut service = Service {
        namespace: metadata.string(NAMESPACE)?.into(),
        name: metadata.string(NAME)?.into(),
        labels: metadata.map(LABELS)?.into_iter().collect(),
        is_load_balancer: spec.string(SERVICE_TYPE)? == TYPE_LOAD_BALANCER,
        class: spec.text(LOAD_BALANCER_CLASS)?.map(Into::into),
        has_address: !status.child(LOAD_BALANCER)?.children(INGRESS)?.is_empty(),
        terminating: metadata.has(DELETION_TIMESTAMP),
        finalizers: metadata.texts(FINALIZERS)?,
        uid: metadata.string(UID)?.into(),
        ..Service::default()
    };
    for condition in status.children(SERVICE_CONDITIONS)? {
        service.read_condition(&condition.string(TYPE)?, &condition.string(REASON)?, &condition.string(MESSAGE)?);
    }
    Ok(service)
}

/// Changes `object`, whose facts are `stored`, to what `viewer` sees in this role.
pub(crate) fn mask<M: Message>(object: &mut M, stored: &Service, viewer: Viewer, role: Role) -> Result<bool> {
    let view = stored.view_of(viewer, role);
    let hides_type = stored.is_load_balancer && !view.is_load_balancer;
    let changes_class = stored.class != view.class;
    let hides_address = stored.has_address && !view.shows_address;
    let changes_finalizers = stored.finalizers != view.finalizers;
    if hides_type || changes_class {
        object.edit(SPEC, |spec| {
            if hides_type {
                spec.set_text(SERVICE_TYPE, TYPE_CLUSTER_IP);
            }
            set_class(spec, view.class.as_deref());
        })?;
    }
    if hides_address {
        object.edit(STATUS, |status| status.set_child(LOAD_BALANCER, &M::default()))?;
    }
    if changes_finalizers {
        object.edit(METADATA, |metadata| metadata.set_texts(FINALIZERS, &view.finalizers))?;
    }
    Ok(hides_type || changes_class || hides_address || changes_finalizers)
}

fn set_class(spec: &mut impl Message, class: Option<&str>) {
    match class {
        Some(class) => spec.set_text(LOAD_BALANCER_CLASS, class),
        None => spec.clear(LOAD_BALANCER_CLASS),
    }
}

/// Removes the mask from `spec.type` in a Service, or a patch, that a class in this role has sent.
pub(crate) fn unmask_type(written: &mut impl Message, stored: &Service, viewer: Viewer, role: Role) -> Result<()> {
    let hides_type = stored.is_load_balancer && !stored.view_of(viewer, role).is_load_balancer;
    if !hides_type || written.child(SPEC)?.string(SERVICE_TYPE)? != TYPE_CLUSTER_IP {
        return Ok(());
    }
    written.edit(SPEC, |spec| spec.set_text(SERVICE_TYPE, TYPE_LOAD_BALANCER))
}

/// Removes the masks from a whole Service that a class in this role has sent, and restores the stored finalizers.
///
/// A hidden address is not restored. It is hidden only from foreign classes, which may not write the status.
pub(crate) fn unmask(written: &mut impl Message, stored: &Service, viewer: Viewer, role: Role) -> Result<()> {
    unmask_type(written, stored, viewer, role)?;
    let shown = stored.view_of(viewer, role).class;
    if shown != stored.class && written.child(SPEC)?.text(LOAD_BALANCER_CLASS)?.as_deref() == shown.as_deref() {
        written.edit(SPEC, |spec| set_class(spec, stored.class.as_deref()))?;
    }
    if role == Role::Plain {
        return Ok(());
    }
    written.edit(METADATA, |metadata| metadata.set_texts(FINALIZERS, &stored.finalizers))
}
