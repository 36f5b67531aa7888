//! Messages, remote memory and connections, over any link.
//!
//! What this side starts is a [`TxRequest`](crate::services::TxRequest), and goes out as records on the
//! request lane. The link's acknowledgement is the peer's consent: a short message or a write needs no
//! other answer. A peer that has an objection sends it on the reply lane, and withholds the
//! acknowledgement until the objection has arrived.
//!
//! A step that concerns one peer takes its [`Connection`](crate::connection::Connection) and the shared
//! [`Services`](crate::services::Services). One that may reach any peer takes the whole engine.
//!
//! | Going out | Coming in |
//! |---|---|
//! | [`transmit`], [`batch`]: a post becomes a request | [`deliver`]: a fragment becomes records |
//! | [`pull`], [`control`]: requests become fragments | [`message`], [`receive`], [`peek`]: matching, from each side |
//! | [`retire`]: acknowledgements end them | [`rendezvous`]: a matched message's bytes, and grants |
//! | [`offering`]: when the peer's store is full | [`holding`]: when ours is |
//! | [`cancel`], [`closing`]: the application has done with them | [`remote`]: writes, reads and atomics |
//! | [`direct`]: on a mapped window, nothing goes | [`lives`], [`implicit_peers`]: peers come, restart and go |
//!
//! [`cm`] connects and accepts, [`teardown`] ends all that a peer has, and [`datagram`] is plain UDP.

pub mod batch;
pub mod cancel;
pub mod closing;
pub mod cm;
pub mod control;
pub mod datagram;
pub mod deliver;
pub mod direct;
pub mod holding;
pub mod implicit_peers;
pub mod lives;
pub mod message;
pub mod offering;
pub mod peek;
pub mod pull;
pub mod receive;
pub mod remote;
pub mod rendezvous;
pub mod retire;
pub mod teardown;
pub mod transmit;

use barewire_transport::link::Delivery;

/// How a record went. If it must wait until [`Later`](Delivery::Later), it has had no effect.
pub type Step<T = ()> = Result<T, Delivery>;

/// What a peer that keeps the rules would have made `Some`.
#[inline(always)]
fn valid<T>(value: Option<T>) -> Step<T> {
    value.ok_or(Delivery::Malformed)
}

/// Fails a peer that has broken a rule.
#[inline(always)]
fn require(holds: bool) -> Step {
    if holds { Ok(()) } else { Err(Delivery::Malformed) }
}

/// Holds a peer's record back until there is room for what it causes.
#[inline(always)]
fn wait_for(has_room: bool) -> Step {
    if has_room { Ok(()) } else { Err(Delivery::Later) }
}
