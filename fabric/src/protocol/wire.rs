//! Records: what a fragment is made of. `docs/wire-format.md` specifies them.
//!
//! A record is a kind, a byte that says which fields follow, the payload's length and an id; then
//! those fields, of 8 bytes each; then the payload. Numbers are little-endian, and nothing is aligned.

use zerocopy::TryFromBytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Kind {
    // On the request lane. The id is the sender's name for its operation.
    Message = 1,
    Write = 2,
    Read = 3,
    Atomic = 4,
    Fetch = 5,
    /// The next bytes of the last message or write.
    More = 6,
    /// As many held messages as the id says now come again.
    Resume = 7,
    Connect = 8,
    Accept = 9,
    Reject = 10,
    Shutdown = 11,

    // On the reply lane. The id is the name that the record's receiver gave.
    /// Asks for a message's bytes, from `offset` up to `total`, under the id in `extra`.
    Grant = 16,
    /// The next bytes that were granted.
    Granted = 17,
    /// The next bytes that were read or fetched.
    Result = 18,
    /// Stands in for as many bytes of a region that has been deregistered.
    Revoked = 19,
    /// The write, read or atomic was not allowed.
    Deny = 20,
    /// The message, and each one after it, has not been kept.
    Refuse = 21,
    /// Asks for those messages again.
    Sweep = 22,
}

impl Kind {
    #[inline(always)]
    pub fn from_byte(byte: u8) -> Option<Self> {
        Self::try_read_from_bytes(&[byte]).ok()
    }
}

/// The part of a header that is always there.
pub const PREFIX: usize = 8;
/// The longest header.
pub const LONGEST_HEADER: usize = PREFIX + 5 * 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub id: u32,
    /// A message's tag, or a region's key.
    pub tag: Option<u64>,
    /// Remote completion data.
    pub data: Option<u64>,
    pub offset: Option<u64>,
    /// The operation's length, if that is not the payload's.
    pub total: Option<u64>,
    /// How many bytes of a message need no grant; an atomic's code; a grant's id.
    pub extra: Option<u64>,
}

impl Header {
    #[inline(always)]
    pub const fn new(kind: Kind, id: u32) -> Self {
        Self { kind, id, tag: None, data: None, offset: None, total: None, extra: None }
    }

    #[inline(always)]
    const fn fields(&self) -> [Option<u64>; 5] {
        [self.tag, self.data, self.offset, self.total, self.extra]
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        let [a, b, c, d, e] = self.fields().map(|field| usize::from(field.is_some()));
        PREFIX + 8 * (a + b + c + d + e)
    }

    /// Starts a record at the front of `room`, which holds it, and gives the place of its payload.
    #[inline(always)]
    pub fn write<'a>(&self, room: &mut &'a mut [u8], payload: usize) -> &'a mut [u8] {
        let (record, rest) = core::mem::take(room).split_at_mut(self.len() + payload);
        *room = rest;
        let (prefix, mut rest) = record.split_at_mut(PREFIX);
        let mut present = 0;
        let mut put = |bit: u64, field: Option<u64>| {
            if let Some(value) = field {
                let place;
                (place, rest) = core::mem::take(&mut rest).split_at_mut(8);
                place.copy_from_slice(&value.to_le_bytes());
                present |= 1 << bit;
            }
        };
        (0..).zip(self.fields()).for_each(|(bit, field)| put(bit, field));
        let word =
            self.kind as u64 | present << 8 | (payload as u64) << 16 | u64::from(self.id) << 32;
        prefix.copy_from_slice(&word.to_le_bytes());
        rest
    }

    /// Takes a record off the front of `bytes`, unless it is malformed. Gives its payload too.
    #[inline(always)]
    pub fn read<'a>(bytes: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut word = || {
            let (word, rest) = bytes.split_first_chunk()?;
            *bytes = rest;
            Some(u64::from_le_bytes(*word))
        };
        let prefix = word()?;
        let (kind, present) = (Kind::from_byte(prefix as u8)?, (prefix >> 8) as u8);
        let mut field =
            |bit: u8| if present >> bit & 1 == 1 { word().map(Some) } else { Some(None) };
        let mut header = Self { tag: field(0)?, ..Self::new(kind, (prefix >> 32) as u32) };
        if present > 1 {
            (header.data, header.offset) = (field(1)?, field(2)?);
            (header.total, header.extra) = (field(3)?, field(4)?);
            (present < 1 << 5).then_some(())?;
        }
        Some((header, bytes.split_off(..usize::from((prefix >> 16) as u16))?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_tagged_message_has_the_documented_bytes() {
        let mut bytes = [0; 18];
        let header = Header { tag: Some(7), ..Header::new(Kind::Message, 0x0102) };
        header.write(&mut &mut bytes[..], 2).copy_from_slice(b"hi");
        assert_eq!(bytes, [1, 1, 2, 0, 2, 1, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0, b'h', b'i']);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_record_reads_back_whole_or_not_at_all(
            fields in any::<[Option<u64>; 5]>(),
            id: u32,
            payload in prop::collection::vec(any::<u8>(), 0..20),
        ) {
            let [tag, data, offset, total, extra] = fields;
            let header = Header { kind: Kind::Write, id, tag, data, offset, total, extra };
            let mut bytes = std::vec![0; header.len() + payload.len()];
            header.write(&mut &mut bytes[..], payload.len()).copy_from_slice(&payload);
            prop_assert_eq!(Header::read(&mut &bytes[..]), Some((header, &payload[..])));
            prop_assert!((0..bytes.len()).all(|len| Header::read(&mut &bytes[..len]).is_none()));
        }
    }
}
