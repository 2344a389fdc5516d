//! The Service masks: [`metes_policy::service::View`] on the wire.

use metes_policy::service::{Role, Service};

use crate::wire::{Message, Result, field::*};

const BALANCED: &str = "LoadBalancer";
const UNBALANCED: &str = "ClusterIP";

/// The facts of the Service that has the metadata of the first, the spec of the second and the status of the third.
pub(crate) fn facts(metadata: &impl Message, spec: &impl Message, status: &impl Message) -> Result<Service> {
    let (metadata, spec, status) = (metadata.child(METADATA)?, spec.child(SPEC)?, status.child(STATUS)?);
    let mut service = Service {
        namespace: metadata.string(NAMESPACE)?.into(),
        name: metadata.string(NAME)?.into(),
        labels: metadata.map(LABELS)?.into_iter().collect(),
        is_load_balancer: spec.string(SERVICE_TYPE)? == BALANCED,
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

/// Changes `object`, whose facts are `stored`, to what a class in this role sees.
pub(crate) fn mask<M: Message>(object: &mut M, stored: &Service, role: Role) -> Result<bool> {
    let view = stored.view(role);
    let retyped = stored.is_load_balancer && !view.is_load_balancer;
    let reclassed = stored.class != view.class;
    let unaddressed = stored.has_address && !view.shows_address;
    let refinalized = stored.finalizers != view.finalizers;
    if retyped || reclassed {
        object.edit(SPEC, |spec| {
            if retyped {
                spec.set_text(SERVICE_TYPE, UNBALANCED);
            }
            set_class(spec, view.class.as_deref());
            Ok(())
        })?;
    }
    if unaddressed {
        object.edit(STATUS, |status| {
            status.set_child(LOAD_BALANCER, &M::default());
            Ok(())
        })?;
    }
    if refinalized {
        set_finalizers(object, &view.finalizers)?;
    }
    Ok(retyped || reclassed || unaddressed || refinalized)
}

fn set_class(spec: &mut impl Message, class: Option<&str>) {
    match class {
        Some(class) => spec.set_text(LOAD_BALANCER_CLASS, class),
        None => spec.clear(LOAD_BALANCER_CLASS),
    }
}

fn set_finalizers(object: &mut impl Message, finalizers: &[String]) -> Result<()> {
    object.edit(METADATA, |metadata| {
        metadata.set_texts(FINALIZERS, finalizers);
        Ok(())
    })
}

/// Takes the mask off the type in a Service, or a patch to one, that a class in this role has written.
pub(crate) fn unmask_type(written: &mut impl Message, stored: &Service, role: Role) -> Result<()> {
    let retyped = stored.is_load_balancer && !stored.view(role).is_load_balancer;
    if !retyped || written.child(SPEC)?.string(SERVICE_TYPE)? != UNBALANCED {
        return Ok(());
    }
    written.edit(SPEC, |spec| {
        spec.set_text(SERVICE_TYPE, BALANCED);
        Ok(())
    })
}

/// Takes the mask off a whole Service that a class in this role has written, and gives it the stored finalizers.
///
/// A hidden address stays out: only a foreign class has it hidden, and that may not write the status.
pub(crate) fn unmask(written: &mut impl Message, stored: &Service, role: Role) -> Result<()> {
    unmask_type(written, stored, role)?;
    let shown = stored.view(role).class;
    if shown != stored.class && written.child(SPEC)?.text(LOAD_BALANCER_CLASS)?.as_deref() == shown.as_deref() {
        written.edit(SPEC, |spec| {
            set_class(spec, stored.class.as_deref());
            Ok(())
        })?;
    }
    if role == Role::Plain { Ok(()) } else { set_finalizers(written, &stored.finalizers) }
}
