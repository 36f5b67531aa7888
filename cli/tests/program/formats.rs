//! Capture files, built by hand from the formats' specifications.

/// Each packet's captured length, and its length on the wire.
pub type Lengths = [(u32, u32)];
/// Each pcapng option's code and value.
pub type Options<'a> = [(u32, &'a [u8])];

pub const MICROSECONDS: u32 = 0xa1b2_c3d4;
pub const NANOSECONDS: u32 = 0xa1b2_3c4d;

pub const NULL: u32 = 0;
pub const ETHERNET: u32 = 1;
pub const RAW: u32 = 101;
pub const IEEE_802_11: u32 = 105;
pub const LINUX_SLL: u32 = 113;
pub const LINUX_SLL2: u32 = 276;

#[derive(Clone, Copy)]
pub enum Order {
    Little,
    Big,
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 3][..bytes.len().wrapping_neg() % 4]].concat()
}

impl Order {
    pub fn words(self, words: &[u32]) -> Vec<u8> {
        let bytes = match self {
            Self::Little => u32::to_le_bytes,
            Self::Big => u32::to_be_bytes,
        };
        words.iter().copied().flat_map(bytes).collect()
    }

    /// Two 16-bit fields as one word.
    pub fn pair(self, first: u32, second: u32) -> u32 {
        match self {
            Self::Little => second << 16 | first,
            Self::Big => first << 16 | second,
        }
    }

    pub fn pcap(self, magic: u32, link: u32, packets: &Lengths) -> Vec<u8> {
        let mut file = self.words(&[magic, self.pair(2, 4), 0, 0, 65535, link]);
        for &(captured, len) in packets {
            file.extend(self.words(&[1, 2, captured, len]));
            file.extend(vec![0x42; captured as usize]);
        }
        file
    }

    pub fn pcapng(self, link: u32, packets: &Lengths) -> Vec<u8> {
        let mut file =
            [self.section(&[]), self.interface(link, &[]), self.block(0x7777, &[1; 8])].concat();
        for &(captured, len) in packets {
            file.extend(self.packet(0, &vec![0x42; captured as usize], len, &[]));
        }
        file
    }

    pub fn block(self, kind: u32, body: &[u8]) -> Vec<u8> {
        let body = padded(body);
        let len = 12 + body.len() as u32;
        [self.words(&[kind, len]), body, self.words(&[len])].concat()
    }

    pub fn section(self, options: &Options) -> Vec<u8> {
        self.with_options(0x0a0d_0d0a, &[0x1a2b_3c4d, self.pair(1, 0), !0, !0], &[], options)
    }

    pub fn interface(self, link: u32, options: &Options) -> Vec<u8> {
        self.with_options(1, &[self.pair(link, 0), 0], &[], options)
    }

    pub fn packet(self, interface: u32, data: &[u8], len: u32, options: &Options) -> Vec<u8> {
        self.with_options(6, &[interface, 1, 2, data.len() as u32, len], data, options)
    }

    fn with_options(self, kind: u32, fields: &[u32], data: &[u8], options: &Options) -> Vec<u8> {
        let mut body = [self.words(fields), padded(data)].concat();
        let end = (!options.is_empty()).then_some((0, &[][..]));
        for (code, value) in options.iter().copied().chain(end) {
            body.extend(
                [self.words(&[self.pair(code, value.len() as u32)]), padded(value)].concat(),
            );
        }
        self.block(kind, &body)
    }
}
