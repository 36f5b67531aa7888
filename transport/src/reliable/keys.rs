//! Tokens that others cannot guess.

use barewire_net::datagram::Route;
use zerocopy::IntoBytes;

use super::wire::Handshake;
use crate::admission::keyed_hash;

pub(super) struct Keys {
    secret: u128,
    tokens_drawn: u64,
    /// How many connections have ended, for each of a few classes of route. It goes into cookies,
    /// so that the packets that opened a connection cannot open it again.
    endings: [u32; 64],
}

impl Keys {
    pub fn new(secret: u128) -> Self {
        Self { secret, tokens_drawn: 0, endings: [0; _] }
    }

    pub fn draw_token(&mut self) -> u32 {
        self.tokens_drawn += 1;
        keyed_hash(self.secret, self.tokens_drawn.as_bytes()) as u32
    }

    pub fn note_ending(&mut self, route: &Route) {
        let count = &mut self.endings[route.hash(0) as usize % self.endings.len()];
        *count = count.wrapping_add(1);
    }

    /// The token for the sender of `handshake`, which we need not remember until it comes back.
    /// `current` is that of the connection that is open on `route`.
    pub fn cookie(&self, route: &Route, handshake: &Handshake, current: Option<u32>) -> u32 {
        let endings = self.endings[route.hash(0) as usize % self.endings.len()];
        let facts = [
            route.hash(self.secret as u64),
            u64::from(handshake.token.get()) << 32 | u64::from(endings),
            current.map_or(u64::MAX, u64::from),
        ];
        keyed_hash(self.secret, facts.as_bytes()) as u32
    }
}
