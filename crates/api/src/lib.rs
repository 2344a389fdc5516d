//! The [`CloudClass`] API of metes, and the labels and conditions that it writes.
//!
//! ```
//! use metes_api::{CloudClassSpec, ControllerType};
//!
//! let spec: CloudClassSpec = serde_json::from_str(
//!     r#"{"controller": {"identities": ["ccm-eu"]}, "nodes": {"providerIDs": ["aws:///eu-*"]}}"#,
//! )?;
//! assert_eq!(spec.controller.kind, ControllerType::Scoped);
//! assert_eq!(spec.nodes.deletion.grace_period_seconds, 120);
//! # Ok::<(), serde_json::Error>(())
//! ```
#![allow(unreachable_pub, reason = "KubeSchema derives a private copy of each struct")]

mod add_on;
mod class;
mod deletion;
mod duties;
mod evidence;
mod injection;
pub mod keys;
mod marks;
mod name;
mod operation;
mod selector;
mod status;

pub use add_on::{AddOn, AddOnKind, PINNED, PinReason};
pub use class::{
    CloudClass, CloudClassSpec, Controller, ControllerType, Enforcement, ForeignNodes, Moves, NodeMatch, Nodes,
    Pattern, ServiceMatch, Services, Switch, UninitializedTaint,
};
pub use deletion::{Deletion, NodeBudget, WhenExhausted};
pub use duties::{Delegation, Duty, Observe};
pub use evidence::{
    Attestor, AwsAttestor, BootstrapTokenAttestor, Claims, ConfigMapKey, JwtAttestor, MinimumEvidence, X509Attestor,
};
pub use injection::{INJECTING, InjectionReason};
pub use marks::{Taint, TaintEffect, is_reserved_key};
pub use name::{ClassName, InvalidClassName};
pub use operation::{PAUSED, PauseReason, SERVING, ServingReason};
pub use selector::{LabelSelector, Operator, Requirement};
pub use status::{CloudClassStatus, ConditionType, Reason};
