//! An input, read as a script.

use barewire_tests::sim::random::Random;

/// What is left of an input. Past its end come zeros.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    /// The next step's first byte, unless the script has ended.
    pub fn step(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// Up to `len` bytes.
    pub fn bytes(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap_or_default()
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.step().unwrap_or(0))
    }

    pub fn byte(&mut self) -> u8 {
        self.step().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    /// A number below `limit`, or zero if that is. It takes one byte, or past 256 two.
    pub fn below(&mut self, limit: usize) -> usize {
        let number =
            if limit > 256 { u16::from_le_bytes(self.array()) } else { self.byte().into() };
        usize::from(number) % limit.max(1)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Any number, but most often a small one, or one that is near a power of two.
    pub fn number(&mut self) -> u64 {
        match self.byte() % 4 {
            0 => self.byte().into(),
            1 => self.below(8192) as u64,
            2 => self.pick(&[0, 1u64 << 16, 1 << 32, 1 << 63]).wrapping_sub(self.byte().into()),
            _ => u64::from_le_bytes(self.array()),
        }
    }

    /// Changes the start of `bytes`: by a little, by a bit, or to anything.
    pub fn spoil(&mut self, bytes: &mut [u8]) {
        let (how, mut word) = (self.byte(), [0; 8]);
        let width = bytes.len().min(1 << (how % 4));
        word[..width].copy_from_slice(&bytes[..width]);
        let old = u64::from_le_bytes(word);
        let new = match how / 4 % 3 {
            0 => old.wrapping_add_signed(self.byte().cast_signed().into()),
            1 => old ^ 1 << self.below(8 * width),
            _ => self.number(),
        };
        bytes[..width].copy_from_slice(&new.to_le_bytes()[..width]);
    }
}

/// Seeds for a target to which any bytes are a fair script.
pub fn random_scripts(len: usize) -> Vec<Vec<u8>> {
    let mut random = Random::new(len as u64);
    (0..64).map(|_| (0..len).map(|_| random.word() as u8).collect()).collect()
}
