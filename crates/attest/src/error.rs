//! Why evidence is refused.

use std::fmt;

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Why evidence is refused. If several attestors refuse it, the reason that comes last in this list is
        /// reported, because that attestor came closest to accepting the evidence.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason { $($(#[$doc])* $name,)* }

        impl Reason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

reasons! {
    /// The bootstrap token is in none of the attestor's groups, or the CSR was made without a token.
    WrongGroup,
    /// No class has an attestor for this kind of evidence.
    NoAttestor,
    /// The evidence is over 32 KiB.
    TooLarge,
    /// The chain has more than 8 certificates.
    ChainTooLong,
    /// The evidence cannot be parsed.
    Malformed,
    /// The SPIFFE ID is missing, or is in another trust domain.
    WrongTrustDomain,
    /// The token's issuer, or the chain's root, is not the attestor's.
    UnknownIssuer,
    /// The evidence is unsigned, or is signed with a shared secret or an unknown algorithm.
    ForbiddenAlgorithm,
    /// The issuer has no key with the token's key ID.
    UnknownKey,
    /// The key is not of the type that the algorithm needs.
    WrongKeyType,
    /// The signature is wrong.
    BadSignature,
    /// The certificate is a CA certificate.
    CaAsLeaf,
    /// The chain breaks a rule of X.509, or is not valid for client signatures.
    BadCertificate,
    /// The token's audience is not a Node.
    WrongAudience,
    /// The CSR was not approved, or not signed.
    NotApproved,
    /// The evidence is not valid yet.
    NotYetValid,
    /// The evidence has expired.
    Expired,
    /// The evidence was made for another Node, or for an earlier Node with this name.
    OtherNode,
    /// Users in different groups got certificates for this Node name.
    RivalRequests,
    /// The evidence is genuine, but a fact matches none of the attestor's patterns.
    FactMismatch,
    /// The evidence is genuine, but the Node's providerID does not match it.
    WrongProviderId,
    /// The evidence is genuine, but the class cannot own the Node.
    ClassRefuses,
    /// The attestor's bundle or keys are unavailable.
    TrustUnavailable,
    /// Several classes with the same priority accept the evidence.
    Ambiguous,
    /// The instance already attests another Node.
    InstanceTaken,
}

impl Reason {
    /// Whether the same evidence may be accepted shortly, without anybody's help.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::UnknownKey | Self::NotYetValid | Self::TrustUnavailable)
    }

    pub(crate) fn because(self, message: impl Into<String>) -> EvidenceError {
        EvidenceError { reason: self, message: message.into() }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// Evidence that is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EvidenceError {
    /// The reason, for programs.
    pub reason: Reason,
    /// The cause and the fix. It does not depend on the current time, so verifying again causes no new write.
    pub message: String,
}

/// Formats text that a Node supplied for a message: quoted, on one line, and of bounded length.
pub(crate) fn shown(text: impl fmt::Display) -> String {
    const LIMIT: usize = 160;
    let text = text.to_string();
    let start: String = text.chars().take(LIMIT).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
