//! The names by which an application refers to what a worker holds.

use barewire_queues::Key;
use barewire_transport::datagram::Route;

use crate::Address;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// It is a name, good on the worker that gave it. Using it once its object is gone is an error,
        /// even if another has taken the object's place.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub(crate) Key);

        impl $name {
            /// The handle as a number, to keep in a context or pass through C.
            #[inline]
            pub const fn to_bits(self) -> u64 {
                self.0.to_bits()
            }

            /// The inverse of [`to_bits`](Self::to_bits).
            #[inline]
            pub const fn from_bits(bits: u64) -> Self {
                Self(Key::from_bits(bits))
            }
        }
    )*};
}

handles! {
    /// Something to receive on, with an address of its own.
    Endpoint;
    /// A remote endpoint, as an entry in the address vector of one local [`Endpoint`].
    Peer;
    /// A count of the operations that have succeeded, and of those that have failed.
    Counter;
    /// Memory that has been registered, for peers to reach or for a multi-receive to fill.
    Region;
}

/// Whoever sent a datagram. Sending to it answers from the endpoint that the datagram came to, and
/// takes no entry in an address vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    pub(crate) endpoint: Endpoint,
    pub(crate) route: Route,
}

impl Sender {
    /// Where the datagram came from.
    #[inline]
    pub fn address(&self) -> Address {
        self.route.address().into()
    }
}

/// What can be sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// An entry of an address vector.
    Peer(Peer),
    /// Whoever sent a datagram.
    Sender(Sender),
}

impl From<Peer> for Destination {
    #[inline]
    fn from(peer: Peer) -> Self {
        Self::Peer(peer)
    }
}

impl From<Sender> for Destination {
    #[inline]
    fn from(sender: Sender) -> Self {
        Self::Sender(sender)
    }
}
