//! The fields that the gateway reads or writes, from Kubernetes' `generated.proto` files.

/// A field's name in JSON, and its number in protobuf.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field(pub(super) &'static str, pub(super) u32);

// Any object.
pub(crate) const METADATA: Field = Field("metadata", 1);
pub(crate) const SPEC: Field = Field("spec", 2);
pub(crate) const STATUS: Field = Field("status", 3);

// ObjectMeta.
pub(crate) const NAME: Field = Field("name", 1);
pub(crate) const NAMESPACE: Field = Field("namespace", 3);
pub(crate) const UID: Field = Field("uid", 5);
pub(crate) const RESOURCE_VERSION: Field = Field("resourceVersion", 6);
pub(crate) const CREATION_TIMESTAMP: Field = Field("creationTimestamp", 8);
pub(crate) const DELETION_TIMESTAMP: Field = Field("deletionTimestamp", 9);
pub(crate) const LABELS: Field = Field("labels", 11);
pub(crate) const ANNOTATIONS: Field = Field("annotations", 12);
pub(crate) const FINALIZERS: Field = Field("finalizers", 14);
pub(crate) const MANAGED_FIELDS: Field = Field("managedFields", 17);

// NodeSpec, and a Taint.
pub(crate) const POD_CIDR: Field = Field("podCIDR", 1);
pub(crate) const PROVIDER_ID: Field = Field("providerID", 3);
pub(crate) const TAINTS: Field = Field("taints", 5);
pub(crate) const POD_CIDRS: Field = Field("podCIDRs", 7);
pub(crate) const KEY: Field = Field("key", 1);
pub(crate) const VALUE: Field = Field("value", 2);
pub(crate) const EFFECT: Field = Field("effect", 3);

// NodeStatus, and a NodeAddress.
pub(crate) const NODE_CONDITIONS: Field = Field("conditions", 4);
pub(crate) const ADDRESSES: Field = Field("addresses", 5);
pub(crate) const IMAGES: Field = Field("images", 8);
pub(crate) const ADDRESS: Field = Field("address", 2);

// Either kind of condition. An address and a watch event have their type there too.
pub(crate) const TYPE: Field = Field("type", 1);
pub(crate) const CONDITION_STATUS: Field = Field("status", 2);
pub(crate) const REASON: Field = Field("reason", 5);
pub(crate) const MESSAGE: Field = Field("message", 6);

// ServiceSpec and ServiceStatus.
#[cfg(test)]
pub(crate) const SELECTOR: Field = Field("selector", 2);
pub(crate) const SERVICE_TYPE: Field = Field("type", 4);
pub(crate) const LOAD_BALANCER_CLASS: Field = Field("loadBalancerClass", 21);
pub(crate) const LOAD_BALANCER: Field = Field("loadBalancer", 1);
pub(crate) const INGRESS: Field = Field("ingress", 1);
pub(crate) const SERVICE_CONDITIONS: Field = Field("conditions", 2);

// EndpointSlice, and an Endpoint.
pub(crate) const ENDPOINTS: Field = Field("endpoints", 2);
pub(crate) const NODE_NAME: Field = Field("nodeName", 6);

// DeleteOptions, and its Preconditions.
pub(crate) const PRECONDITIONS: Field = Field("preconditions", 2);
pub(crate) const DRY_RUN: Field = Field("dryRun", 5);
pub(crate) const PRECONDITION_UID: Field = Field("uid", 1);
pub(crate) const PRECONDITION_VERSION: Field = Field("resourceVersion", 2);

// TokenRequestSpec.
pub(crate) const AUDIENCES: Field = Field("audiences", 1);

// WatchEvent, any list, and its ListMeta.
pub(super) const OBJECT: Field = Field("object", 2);
pub(crate) const ITEMS: Field = Field("items", 2);
pub(crate) const CONTINUE: Field = Field("continue", 3);

// Protobuf's envelope (Unknown), its TypeMeta, and a RawExtension.
pub(super) const TYPE_META: Field = Field("", 1);
pub(super) const ENVELOPE_RAW: Field = Field("", 2);
pub(super) const KIND: Field = Field("kind", 2);
pub(super) const EXTENSION_RAW: Field = Field("", 1);
