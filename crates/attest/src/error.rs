//! Why evidence is refused.

use std::fmt;

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Why evidence is refused. Where several attestors refuse it, the reason that comes last here is given, since
        /// that attestor came nearest to accepting it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason { $($(#[$doc])* $name,)* }

        impl Reason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

reasons! {
    /// The bootstrap token is in none of the groups, or the request was made without one.
    WrongGroup,
    /// No class has an attestor for this kind of evidence.
    NoAttestor,
    /// It is over 32 KiB.
    TooLarge,
    /// The chain has more than 8 certificates.
    ChainTooLong,
    /// It cannot be read.
    Malformed,
    /// The SPIFFE ID is of another trust domain, or there is none.
    WrongTrustDomain,
    /// The token's issuer, or the chain's root, is not the attestor's.
    UnknownIssuer,
    /// It is unsigned, or signed with a shared secret or an unknown algorithm.
    ForbiddenAlgorithm,
    /// The issuer has no key of the token's key ID.
    UnknownKey,
    /// The key is not of the type that the algorithm needs.
    WrongKeyType,
    /// The signature is wrong.
    BadSignature,
    /// The certificate is an authority's.
    CaAsLeaf,
    /// The chain breaks a rule of X.509, or is not for clients' signatures.
    BadCertificate,
    /// The token is for somebody else.
    WrongAudience,
    /// The certificate request was not approved, or not signed.
    NotApproved,
    /// It is not valid yet.
    NotYetValid,
    /// It is valid no more.
    Expired,
    /// It was made for another Node, or for an earlier one of this name.
    OtherNode,
    /// Tokens of different groups have got certificates for this name.
    RivalRequests,
    /// It is genuine, and a fact fits none of the attestor's patterns.
    FactMismatch,
    /// It is genuine, and the Node's providerID is not the one that follows from it.
    WrongProviderId,
    /// It is genuine, and the class cannot have the Node.
    ClassRefuses,
    /// The attestor's bundle or keys cannot be had.
    TrustUnavailable,
    /// Several classes accept it equally.
    Ambiguous,
    /// The instance attests another Node.
    InstanceTaken,
}

impl Reason {
    /// Whether the same evidence may well be accepted in a moment, with nobody's help.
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
    /// Why, for programs.
    pub reason: Reason,
    /// Why, and the fix. It does not depend on the time, so that asking again changes nothing.
    pub message: String,
}

/// A Node's own text as a message shows it: quoted, on one line, and of bounded length.
pub(crate) fn shown(text: impl fmt::Display) -> String {
    const LIMIT: usize = 160;
    let text = text.to_string();
    let start: String = text.chars().take(LIMIT).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
