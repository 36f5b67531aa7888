//! Tokens that others cannot guess, and proofs of the job key. Both are SipHash-2-4.

use core::fmt;

use siphasher::sip128::SipHasher24;
use zerocopy::IntoBytes;

use super::wire::Greeting;
use crate::datagram::Route;

#[inline(never)]
fn keyed_hash(key: u128, bytes: &[u8]) -> u128 {
    SipHasher24::new_with_key(&key.to_le_bytes()).hash(bytes).as_u128()
}

/// A secret that the members of a job share. It keeps others from connecting, and hides nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct JobKey(u128);

impl JobKey {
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

pub(super) struct Keys {
    secret: u128,
    /// Zero where there is none.
    job: u128,
    tokens_drawn: u64,
    /// How many connections have ended, for each of a few classes of route. It goes into cookies,
    /// so that the packets that opened a connection cannot open it again.
    endings: [u32; 64],
}

impl Keys {
    pub fn new(secret: u128, job: Option<JobKey>) -> Self {
        Self { secret, job: job.map_or(0, |key| key.0), tokens_drawn: 0, endings: [0; _] }
    }

    pub fn draw_token(&mut self) -> u32 {
        self.tokens_drawn += 1;
        keyed_hash(self.secret, self.tokens_drawn.as_bytes()) as u32
    }

    pub fn note_ending(&mut self, route: &Route) {
        let count = &mut self.endings[route.hash(0) as usize % self.endings.len()];
        *count = count.wrapping_add(1);
    }

    /// The token for the sender of `greeting`, which we need not remember until it comes back.
    /// `current` is that of the connection that is open on `route`.
    pub fn cookie(&self, route: &Route, greeting: &Greeting, current: Option<u32>) -> u32 {
        let endings = self.endings[route.hash(0) as usize % self.endings.len()];
        let facts = [
            route.hash(self.secret as u64),
            u64::from(greeting.token.get()) << 32 | u64::from(endings),
            current.map_or(u64::MAX, u64::from),
        ];
        keyed_hash(self.secret, facts.as_bytes()) as u32
    }

    pub fn prove(&self, greeting: &Greeting) -> u128 {
        keyed_hash(self.job, greeting.as_bytes())
    }
}
