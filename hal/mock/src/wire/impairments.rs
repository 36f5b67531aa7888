use std::time::Duration;

/// What a [`Cable`](crate::Cable) does to frames, in both directions. The default does nothing.
///
/// Each chance is from 0 to 1, and is drawn for every frame. The same seed and the same traffic
/// give the same result.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Impairments {
    pub(super) seed: u64,
    pub(super) loss: f64,
    pub(super) duplication: f64,
    pub(super) reordering: f64,
    pub(super) corruption: f64,
    pub(super) delay: Duration,
    pub(super) largest_frame: Option<usize>,
}

impl Impairments {
    /// None yet, with the seed for those that follow.
    pub fn seeded(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// The chance that a frame vanishes.
    pub fn loss(self, chance: f64) -> Self {
        Self { loss: chance, ..self }
    }

    /// The chance that a frame arrives twice.
    pub fn duplication(self, chance: f64) -> Self {
        Self { duplication: chance, ..self }
    }

    /// The chance that a frame is up to 50 µs late, so that others overtake it.
    pub fn reordering(self, chance: f64) -> Self {
        Self { reordering: chance, ..self }
    }

    /// The chance that one bit flips, unnoticed by the Ethernet CRC.
    pub fn corruption(self, chance: f64) -> Self {
        Self { corruption: chance, ..self }
    }

    /// Time added to every frame's journey.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Frames longer than this, without their CRC, vanish.
    pub fn largest_frame(self, bytes: usize) -> Self {
        Self { largest_frame: Some(bytes), ..self }
    }
}
