//! The condition `Injecting`. It has types of its own, because [`crate::ConditionType`] and [`crate::Reason`] are
//! exhaustive and can gain no variant.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::CloudClass;

/// The type of the condition that says whether new pods of the class's CCM get their gateway at admission. Only a class
/// with `controller.injection: Enabled` has this condition.
pub const INJECTING: &str = "Injecting";

/// The reason of the condition [`INJECTING`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InjectionReason {
    /// True: the admission policy is in force, and no pod of the CCM runs without its gateway.
    Injecting,
    /// True: the admission policy is in force, but a pod from before then still runs without a gateway.
    RestartRequired,
    /// False: the API server has not loaded the admission policy yet, or the policy could not be written.
    PolicyNotInForce,
    /// False: the API server does not serve MutatingAdmissionPolicy.
    Unsupported,
    /// False: the class is not Scoped or has no ServiceAccount, or the controller does not know the image.
    Misconfigured,
    /// False: the admission policy leaves a pod of the class's ServiceAccount alone, and no other pod has a gateway.
    PodNotInjectable,
}

impl fmt::Display for InjectionReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl CloudClass {
    /// The condition [`INJECTING`], once the controller has written it.
    pub fn injecting(&self) -> Option<&Condition> {
        self.condition_named(INJECTING)
    }
}
