//! Pairing messages with receives: the two sides that can be kept waiting, and the rule.

mod keys;
mod posted;
mod store;

pub use self::posted::{Anchor, Found, Many, Posted, Receives};
pub use self::store::Store;
use crate::{Endpoint, Peer};

/// What is known of a message apart from its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub(crate) peer: Peer,
    pub(crate) endpoint: Endpoint,
    pub(crate) tag: Option<u64>,
    pub(crate) data: Option<u64>,
    pub(crate) len: u64,
}

impl Envelope {
    /// Who sent it.
    pub const fn peer(&self) -> Peer {
        self.peer
    }

    /// Who it was sent to.
    pub const fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// Its tag, unless it is a plain message.
    pub const fn tag(&self) -> Option<u64> {
        self.tag
    }

    /// Its remote completion data, if it has any.
    pub const fn data(&self) -> Option<u64> {
        self.data
    }

    /// How many bytes it has.
    pub const fn len(&self) -> u64 {
        self.len
    }

    /// Whether it has no bytes.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }
}

/// Which messages a receive or a peek is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    /// Their tag, or none for plain messages.
    pub tag: Option<u64>,
    /// The bits of the tag that do not matter.
    pub ignore: u64,
    /// Their sender, or none for any.
    pub source: Option<Peer>,
}

impl Filter {
    /// For any plain message.
    pub const PLAIN: Self = Self { tag: None, ignore: 0, source: None };

    #[inline(always)]
    pub(crate) fn accepts(&self, message: &Envelope) -> bool {
        let tags_agree = match (self.tag, message.tag) {
            (Some(wanted), Some(tag)) => (wanted ^ tag) & !self.ignore == 0,
            (wanted, tag) => wanted.is_none() && tag.is_none(),
        };
        tags_agree && self.source.is_none_or(|source| source == message.peer)
    }
}
