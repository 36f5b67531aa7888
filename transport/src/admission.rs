//! Who may call an endpoint, and which life of an endpoint is at the other end. Both links use this.
//!
//! Every proof is SipHash-2-4. None hides anything from a host that can see the traffic.

use core::fmt;
use core::num::{NonZeroU32, NonZeroU64};

use siphasher::sip128::SipHasher24;
use zerocopy::FromZeros;

#[inline(never)]
pub(crate) fn keyed_hash(key: u128, bytes: &[u8]) -> u128 {
    SipHasher24::new_with_key(&key.to_le_bytes()).hash(bytes).as_u128()
}

/// A secret that the members of a job share. It keeps others from connecting.
#[derive(Clone, Copy, PartialEq, Eq, FromZeros)]
pub struct JobKey(u128);

impl JobKey {
    /// The key of an endpoint that was given none.
    pub const NONE: Self = Self(0);

    /// The key for `secret`, which should be 16 or more random bytes.
    pub fn new(secret: &[u8]) -> Self {
        Self(keyed_hash(0, secret))
    }

    /// What only those who have the key can make of `bytes`.
    pub fn prove(self, bytes: &[u8]) -> u128 {
        keyed_hash(self.0, bytes)
    }
}

impl fmt::Debug for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobKey").finish_non_exhaustive()
    }
}

/// The random part of an endpoint's address bytes, or none. It has 56 bits, so that it fits in the
/// padding of a `sockaddr_in` beside a marker.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromZeros)]
pub struct Secret(Option<NonZeroU64>);

impl Secret {
    /// That of an address which is only an IP address and a service.
    pub const NONE: Self = Self(None);

    /// The secret in the low 56 of `bits`. Zero is none.
    pub const fn from_bits(bits: u64) -> Self {
        Self(NonZeroU64::new(bits & u64::MAX >> 8))
    }

    /// The inverse of [`from_bits`](Self::from_bits).
    pub fn to_bits(self) -> u64 {
        self.0.map_or(0, NonZeroU64::get)
    }

    /// The public name of the endpoint that has this secret.
    pub fn life(self) -> Life {
        self.0.map_or(Life::UNKNOWN, |_| Life::from_bits(self.prove(b"life") as u32 | 1))
    }

    /// What only those who have the secret can make of `bytes`, or zero if there is no secret.
    pub fn prove(self, bytes: &[u8]) -> u64 {
        self.0.map_or(0, |key| keyed_hash(key.get().into(), bytes) as u64 | 1)
    }
}

/// Tells an endpoint from the others that have had its address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromZeros)]
pub struct Life(Option<NonZeroU32>);

impl Life {
    /// That of a peer which has not been met.
    pub const UNKNOWN: Self = Self(None);

    /// The life that the wire calls `bits`.
    pub const fn from_bits(bits: u32) -> Self {
        Self(NonZeroU32::new(bits))
    }

    /// The inverse of [`from_bits`](Self::from_bits).
    pub fn to_bits(self) -> u32 {
        self.0.map_or(0, NonZeroU32::get)
    }

    /// Whether `other` is this life, or this one is unknown.
    pub fn allows(self, other: Self) -> bool {
        self == Self::UNKNOWN || self == other
    }
}

/// What one of our endpoints demands of its callers.
#[derive(Clone, Copy, FromZeros)]
pub struct Credentials {
    /// What both sides must prove.
    pub job_key: JobKey,
    /// The endpoint's own. A caller that shows another meant another life.
    pub secret: Secret,
    /// A caller that shows no secret is refused too.
    pub is_private: bool,
}

impl Credentials {
    /// Whether a caller that made `proof` of `bytes` with the secret that it holds may connect.
    pub fn admits(&self, bytes: &[u8], proof: u64) -> bool {
        proof == self.secret.prove(bytes) || (proof == 0 && !self.is_private)
    }
}

/// Whom a call is for.
#[derive(Clone, Copy, Default)]
pub struct Callee {
    /// The secret of its address, to show.
    pub secret: Secret,
    /// The life that must answer, if that is known.
    pub life: Life,
}
