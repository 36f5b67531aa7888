//! Capture files. They are built here by hand, from the formats' specifications.

use std::fs;

use crate::process::{Ended, run, start};

/// Each packet's captured length, and its length on the wire.
type Lengths = [(u32, u32)];

const PACKETS: &Lengths = &[(60, 60), (1514, 1514), (61, 61), (96, 1000)];
const MICROSECONDS: u32 = 0xa1b2_c3d4;
const NANOSECONDS: u32 = 0xa1b2_3c4d;
const ETHERNET: u32 = 1;

#[derive(Clone, Copy)]
enum Order {
    Little,
    Big,
}

impl Order {
    fn words(self, words: &[u32]) -> Vec<u8> {
        let bytes = match self {
            Self::Little => u32::to_le_bytes,
            Self::Big => u32::to_be_bytes,
        };
        words.iter().copied().flat_map(bytes).collect()
    }

    /// Two 16-bit fields as one word.
    fn pair(self, first: u32, second: u32) -> u32 {
        match self {
            Self::Little => second << 16 | first,
            Self::Big => first << 16 | second,
        }
    }

    fn pcap(self, magic: u32, link: u32, packets: &Lengths) -> Vec<u8> {
        let mut file = self.words(&[magic, self.pair(2, 4), 0, 0, 65535, link]);
        for &(captured, len) in packets {
            file.extend(self.words(&[1, 2, captured, len]));
            file.extend(vec![0x42; captured as usize]);
        }
        file
    }

    fn pcapng(self, link: u32, packets: &Lengths) -> Vec<u8> {
        let block = |kind, body: &[u32]| {
            let len = 12 + 4 * body.len() as u32;
            self.words(&[&[kind, len], body, &[len]].concat())
        };
        let mut file = block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.pair(1, 0), !0, !0]);
        file.extend(block(1, &[self.pair(link, 0), 0]));
        file.extend(block(0x7777, &[1, 2]));
        for &(captured, len) in packets {
            let data = vec![0x4242_4242; captured.div_ceil(4) as usize];
            file.extend(block(6, &[&[0, 1, 2, captured, len][..], &data].concat()));
        }
        file
    }
}

fn replay(file: &[u8], arguments: &str) -> Ended {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("capture");
    fs::write(&path, file).unwrap();
    run(&format!("gen --port mock:virtio --json --pcap {} {arguments}", path.display()))
}

#[test]
fn every_format_is_replayed_once_with_truncated_packets_at_their_full_length() {
    for order in [Order::Little, Order::Big] {
        let pcap = |magic| order.pcap(magic, ETHERNET, PACKETS);
        for file in [pcap(MICROSECONDS), pcap(NANOSECONDS), order.pcapng(ETHERNET, PACKETS)] {
            let summary = replay(&file, "").expect(0, &["1 of 4 packets were truncated"]).json();
            assert_eq!((&summary["tx_packets"], &summary["tx_bytes"]), (&4.into(), &2635.into()));
        }
    }
}

#[test]
fn a_count_goes_round_the_capture_and_its_sections_may_differ_in_byte_order() {
    let sections = [(Order::Big, 60), (Order::Little, 100)];
    let file = sections.map(|(order, len)| order.pcapng(ETHERNET, &[(len, len)])).concat();
    assert_eq!(replay(&file, "--count 5").json()["tx_bytes"], 3 * 60 + 2 * 100);
}

#[test]
fn a_captured_fcs_is_not_sent() {
    let file = Order::Little.pcap(MICROSECONDS, 0x2400_0000 | ETHERNET, &[(1518, 1518)]);
    assert_eq!(replay(&file, "").json()["tx_bytes"], 1514);
}

#[test]
fn a_file_that_cannot_be_replayed_whole_sends_nothing_and_says_why() {
    let pcap = |link, packets| Order::Little.pcap(MICROSECONDS, link, packets);
    let (good, good_ng) = (pcap(ETHERNET, PACKETS), Order::Big.pcapng(ETHERNET, PACKETS));
    let cases: &[(&[u8], &[&str])] = &[
        (b"", &["empty"]),
        (b"No.,Time,Source", &["not a pcap or pcapng"]),
        (b"\x1f\x8b\x08\x00", &["compressed", "zcat"]),
        (&good[..10], &["cut short", "before its first packet"]),
        (&good[..24], &["no packets"]),
        (&good[..200], &["cut short", "after packet 1", "head -c 100"]),
        (&good_ng[..good_ng.len() - 1], &["cut short", "after packet 3"]),
        (&[&good_ng[..good_ng.len() - 1], &[1]].concat(), &["after packet 3", "length"]),
        (&pcap(ETHERNET, &[(100, 60)]), &["100 of its 60 bytes"]),
        (&pcap(113, PACKETS), &["LINUX_SLL", "not Ethernet", "`any`"]),
        (&Order::Little.pcapng(101, PACKETS), &["RAW (101)", "not Ethernet"]),
        (&pcap(ETHERNET, &[(60, 60), (9014, 9014)]), &["packet 2 has 9014", "mtu=9000"]),
        (&pcap(ETHERNET, &[(13, 13)]), &["packet 1 has 13", "Ethernet header"]),
    ];
    for (file, words) in cases {
        assert_eq!(replay(file, "").expect(1, words).output, "");
    }
}

#[test]
fn sink_replaces_a_file_only_when_told_to_and_only_once_its_port_is_open() {
    let directory = tempfile::tempdir().unwrap();
    let [old, new, socket] = ["old", "new", "socket"].map(|name| directory.path().join(name));
    let sink = |port: &str, file: &std::path::Path, more: &str| {
        run(&format!("sink --count 0 --port {port} --pcap {} {more}", file.display()))
    };
    let (precious, absent) = ([7; 100], format!("vhost-user:{}", socket.display()));
    fs::write(&old, precious).unwrap();

    sink("mock:virtio", &old, "").expect(1, &["exists", "--overwrite"]);
    sink(&absent, &old, "--overwrite").expect(1, &["socket"]);
    sink(&absent, &new, "").expect(1, &["socket"]);
    assert!(fs::read(&old).unwrap() == precious && !new.exists());

    sink("mock:virtio", &old, "--overwrite").expect(0, &[]);
    assert_eq!(fs::read(&old).unwrap().len(), 24);
}

#[test]
fn a_full_disk_ends_a_capture_by_name() {
    start("sink --port mock:virtio --pcap /dev/full --seconds 30")
        .wait()
        .expect(1, &["/dev/full", "No space"]);
}
