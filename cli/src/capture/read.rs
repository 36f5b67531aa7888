//! Reading a capture. All of it is checked first, so a damaged file sends nothing.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use pcap_file::DataLink;
use pcap_file::pcap::{PcapParseError, PcapParser};
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionOption::IfFcsLen;
use pcap_file::pcapng::{Block, PcapNgParseError, PcapNgParser};

use super::explain;
use crate::failure::{Failure, Result};

const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
/// With times in microseconds, and in nanoseconds.
const PCAP_MAGICS: [u32; 2] = [0xa1b2_c3d4, 0xa1b2_3c4d];
/// In a pcap's link type: the top four bits hold the FCS's length, in pairs of bytes.
const FCS_LEN_PRESENT: u32 = 1 << 26;
/// libpcap's limit. A longer packet is taken for damage.
const LONGEST: u32 = 262_144;
const CUT_SHORT: &str = "the file is cut short";

/// The Ethernet frames of a file, without their FCS. There is at least one.
pub struct Capture(Vec<Packet>);

pub struct Packet {
    /// The part that was captured.
    pub data: Box<[u8]>,
    /// The length on the wire, which is never less.
    pub len: usize,
}

type Outcome<T = ()> = std::result::Result<T, String>;

impl Capture {
    /// Reads the file at `path`, or standard input if that is `-`.
    pub fn read(path: &Path) -> Result<Self> {
        let capture = match path.to_str() {
            Some("-") => Self::parse(io::stdin()),
            _ => File::open(path).map_err(|error| error.to_string()).and_then(Self::parse),
        };
        capture.map_err(|why| Failure::new(format_args!("{}: {why}", path.display())))
    }

    pub fn packets(&self) -> &[Packet] {
        &self.0
    }

    fn parse(mut source: impl Read) -> Outcome<Self> {
        let mut file = Vec::new();
        source.by_ref().take(4).read_to_end(&mut file).map_err(|error| error.to_string())?;
        let is_pcap = |magic: &u32| file == magic.to_be_bytes() || file == magic.to_le_bytes();
        let parse = match file[..] {
            _ if file == PCAPNG_MAGIC => Self::parse_pcapng,
            _ if PCAP_MAGICS.iter().any(is_pcap) => Self::parse_pcap,
            _ => return Err(not_a_capture(&file)),
        };
        source.read_to_end(&mut file).map_err(|error| error.to_string())?;

        let mut capture = Self(Vec::new());
        parse(&mut capture, &file)?;
        if capture.0.is_empty() { Err("the capture has no packets".into()) } else { Ok(capture) }
    }

    fn parse_pcap(&mut self, file: &[u8]) -> Outcome {
        let reason = |error| match error {
            PcapParseError::IncompleteBuffer(..) => CUT_SHORT.into(),
            error => explain(&error),
        };
        let (mut rest, parser) =
            PcapParser::new(file).map_err(|error| self.damage(0, reason(error)))?;
        let link = u32::from(parser.header().datalink);
        let fcs_len = if link & FCS_LEN_PRESENT == 0 { 0 } else { 2 * (link >> 28) };
        require_ethernet(DataLink::from(link & 0xffff))?;
        while !rest.is_empty() {
            let at = file.len() - rest.len();
            // A raw packet's time and snapshot length are not checked: writers are lax with both.
            let (after, packet) =
                parser.next_raw_packet(rest).map_err(|error| self.damage(at, reason(error)))?;
            self.push(at, &packet.data, packet.orig_len, fcs_len)?;
            rest = after;
        }
        Ok(())
    }

    fn parse_pcapng(&mut self, file: &[u8]) -> Outcome {
        let reason = |error| match error {
            PcapNgParseError::IncompleteBuffer(..) => CUT_SHORT.into(),
            error => explain(&error),
        };
        let (mut rest, mut parser) =
            PcapNgParser::new(file).map_err(|error| self.damage(0, reason(error)))?;
        while !rest.is_empty() {
            let at = file.len() - rest.len();
            let (after, block) =
                parser.next_block(rest).map_err(|error| self.damage(at, reason(error)))?;
            rest = after;
            let (interface, data, len) = match block {
                Block::EnhancedPacket(it) => (it.interface_id, it.data, it.original_len),
                Block::Packet(it) => (it.interface_id.into(), it.data, it.original_len),
                Block::SimplePacket(it) => (0, it.data, it.original_len),
                _ => continue,
            };
            let interface = parser.interfaces().get(interface as usize);
            let interface = interface.ok_or_else(|| self.damage(at, "no such interface".into()))?;
            require_ethernet(interface.linktype)?;
            // Writers give the length in bits or in bytes, and Ethernet has but one FCS.
            let has_fcs = interface.options.iter().any(|option| matches!(option, IfFcsLen(1..)));
            self.push(at, &data, len, if has_fcs { 4 } else { 0 })?;
        }
        Ok(())
    }

    fn push(&mut self, at: usize, data: &[u8], len: u32, fcs_len: u32) -> Outcome {
        if len > LONGEST || data.len() > len as usize {
            let why = format!("a packet claims to hold {} of its {len} bytes", data.len());
            return Err(self.damage(at, why));
        }
        let len = len.saturating_sub(fcs_len) as usize;
        self.0.push(Packet { data: data[..len.min(data.len())].into(), len });
        Ok(())
    }

    fn damage(&self, at: usize, why: String) -> String {
        match self.0.len() {
            0 => format!("damaged at byte {at}, before its first packet: {why}"),
            whole => format!(
                "damaged at byte {at}, after packet {whole}: {why}; \
                 `head -c {at}` keeps the good part"
            ),
        }
    }
}

fn require_ethernet(link: DataLink) -> Outcome {
    let fix = match link {
        DataLink::ETHERNET => return Ok(()),
        DataLink::LINUX_SLL | DataLink::LINUX_SLL2 => "capture on one interface, not on `any`",
        _ => "capture on an Ethernet interface",
    };
    Err(format!("its link type is {link:?} ({}), not Ethernet; {fix}", u32::from(link)))
}

fn not_a_capture(start: &[u8]) -> String {
    let unpack = |tool| format!("it is compressed; pipe `{tool}` of it into `--pcap -`");
    match start {
        [] => "the file is empty".into(),
        [0x1f, 0x8b, ..] => unpack("zcat"),
        [0x28, 0xb5, 0x2f, 0xfd] => unpack("zstdcat"),
        [0x04, 0x22, 0x4d, 0x18] => unpack("lz4cat"),
        [0xfd, b'7', b'z', b'X'] => unpack("xzcat"),
        [0xff, 0xfe, ..] | [0xef, 0xbb, 0xbf, _] | [0x0d, 0x0a, 0x0d, 0x0d] => {
            "it was saved or copied as text, which ruins a capture; copy it again as binary".into()
        }
        _ => format!("not a pcap or pcapng file: it starts with the bytes {start:02x?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(kind: u32, body: &[u32]) -> Vec<u32> {
        let len = 12 + 4 * body.len() as u32;
        [&[kind, len], body, &[len]].concat()
    }

    /// As little-endian words. The pcapng has a block of each kind, and options for the FCS and the times.
    fn samples() -> [Vec<u32>; 2] {
        let pcap = vec![PCAP_MAGICS[0], 4 << 16 | 2, 0, 0, 99, 1, 1, 2, 8, 60, 7, 7, 1, 3, 4, 4, 7];
        let pcapng = [
            block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, !0, !0, 4 << 16 | 1, 0x6161_6161, 0]),
            block(1, &[1, 0, 1 << 16 | 13, 4, 1 << 16 | 9, 9, 8 << 16 | 14, 5, 0, 0]),
            block(6, &[0, 1, 2, 8, 60, 7, 7, 4 << 16 | 2, 0, 0]),
            block(2, &[0, 1, 2, 8, 60, 7, 7]),
            block(3, &[8, 7, 7]),
            block(4, &[8 << 16 | 1, 0x0100_000a, 0x61, 0]),
            block(5, &[0, 1, 2, 8 << 16 | 2, 1, 2, 0]),
        ];
        [pcap, pcapng.concat()]
    }

    #[test]
    fn a_spoilt_file_is_refused_with_a_reason_or_has_only_packets_that_make_sense() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
        for (sample, spoilt) in samples().iter().flat_map(|it| (0..50_000).map(move |n| (it, n))) {
            let mut words = sample.clone();
            for _ in 0..spoilt % 4 {
                let word = &mut words[random.usize(..sample.len())];
                let near = word.wrapping_add_signed(random.i32(-8..8));
                let choices = [near, *word ^ 1 << random.u32(..32), random.u32(..), !0, 0];
                *word = choices[random.usize(..choices.len())];
            }
            let file: Vec<_> = words.iter().flat_map(|it| it.to_le_bytes()).collect();
            let len = if spoilt % 8 == 7 { random.usize(..file.len()) } else { file.len() };
            match Capture::parse(&file[..len]) {
                Ok(Capture(packets)) => {
                    let is_sound = |it: &Packet| it.data.len() <= it.len && it.len <= 1 << 18;
                    assert!(!packets.is_empty() && packets.iter().all(is_sound), "{words:x?}");
                    taken += 1;
                }
                Err(why) => assert!(spoilt % 4 > 0 && !why.is_empty(), "{words:x?}: {why}"),
            }
        }
        assert!((30_000..90_000).contains(&taken), "{taken}");
    }
}
