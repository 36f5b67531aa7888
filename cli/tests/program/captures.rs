//! Capture files, as `gen` replays them and `sink` writes them.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::formats::{
    ETHERNET, IEEE_802_11, LINUX_SLL, LINUX_SLL2, Lengths, MICROSECONDS, NANOSECONDS, NULL, Order,
    RAW,
};
use crate::process::{Ended, Running, command, run, start};

const PACKETS: &Lengths = &[(60, 60), (1514, 1514), (61, 61), (96, 1000)];
const ORDERS: [Order; 2] = [Order::Little, Order::Big];

fn pcap(link: u32, packets: &Lengths) -> Vec<u8> {
    Order::Little.pcap(MICROSECONDS, link, packets)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn replay_on(port: &str, file: &[u8], arguments: &str) -> Ended {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("capture");
    fs::write(&path, file).unwrap();
    run(&format!("gen --port {port} --json --pcap {} {arguments}", path.display()))
}

fn replay(file: &[u8], arguments: &str) -> Ended {
    replay_on("mock:virtio", file, arguments)
}

/// Runs `program` with `bytes` piped into it.
fn feed(mut program: Command, mut bytes: impl Read + Send) -> Ended {
    let (reader, mut writer) = io::pipe().unwrap();
    let running = Running::new(program.stdin(reader));
    drop(program);
    thread::scope(|scope| {
        // A program that fails stops reading.
        scope.spawn(move || io::copy(&mut bytes, &mut writer));
        running.wait()
    })
}

/// The packets and bytes that a successful run sent.
#[track_caller]
fn sent(ended: &Ended) -> [u64; 2] {
    ["tx_packets", "tx_bytes"].map(|key| ended.json()[key].as_u64().unwrap())
}

#[test]
fn every_format_is_replayed_once_with_truncated_packets_at_their_full_length() {
    for order in ORDERS {
        let pcap = |magic| order.pcap(magic, ETHERNET, PACKETS);
        for file in [pcap(MICROSECONDS), pcap(NANOSECONDS), order.pcapng(ETHERNET, PACKETS)] {
            assert_eq!(
                sent(replay(&file, "").expect(0, &["1 of 4 packets were truncated"])),
                [4, 2635]
            );
        }
    }
}

#[test]
fn a_count_goes_round_the_capture_and_its_sections_may_differ_in_byte_order() {
    let sections = [(Order::Big, 60), (Order::Little, 100)];
    let file = sections.map(|(order, len)| order.pcapng(ETHERNET, &[(len, len)])).concat();
    assert_eq!(sent(&replay(&file, "--count 5")), [5, 3 * 60 + 2 * 100]);
}

#[test]
fn options_and_blocks_that_replay_does_not_need_are_not_read() {
    // A comment, and each block's own options 2 to 4: text, or numbers of the wrong length.
    let latin_1 = [1, 2, 3, 4].map(|code| (code, &b"caf\xe9s"[..]));
    for order in ORDERS {
        let blocks = [
            order.section(&latin_1),
            order.interface(ETHERNET, &latin_1),
            order.block(4, b"names that make no sense\xff"),
            order.packet(0, &[0x42; 60], 60, &latin_1),
            order.block(5, &[0xff; 4]),
            order.block(10, &vec![0; 17 << 20]),
            order.packet(0, &[0x42; 61], 61, &[]),
        ];
        assert_eq!(sent(&replay(&blocks.concat(), "")), [2, 121]);
    }
}

#[test]
fn simple_and_obsolete_packet_blocks_are_replayed() {
    for order in ORDERS {
        let blocks = [
            order.section(&[]),
            order.interface(ETHERNET, &[]),
            order.interface(RAW, &[]),
            order.block(3, &[order.words(&[61]), vec![0x42; 61]].concat()),
            order.block(
                2,
                &[order.words(&[order.pair(1, 9), 0, 0, 50, 50]), vec![0x45; 50]].concat(),
            ),
        ];
        let ended = replay(&blocks.concat(), "");
        assert!(sent(&ended) == [2, 61 + 64] && ended.errors.starts_with("ready"), "{ended:?}");
    }
}

#[test]
fn a_captured_fcs_is_not_sent_wherever_it_is_declared() {
    for order in ORDERS {
        let [has_fcs, unknown] = [4 << 5 | 1, 1].map(|flags| order.words(&[flags]));
        let pcapng = |interface: &[(u32, &[u8])], flags: &[u8]| {
            let packet = order.packet(0, &[0x42; 1518], 1518, &[(1, b"first"), (2, flags)]);
            [order.section(&[]), order.interface(ETHERNET, interface), packet].concat()
        };
        for file in [
            order.pcap(MICROSECONDS, 0x2400_0000 | ETHERNET, &[(1518, 1518)]),
            order.pcap(MICROSECONDS, 0x2400_0000 | ETHERNET, &[(1516, 1518)]),
            pcapng(&[(13, &[4])], &unknown),
            pcapng(&[(13, &[32])], &has_fcs),
            pcapng(&[(13, &[0])], &has_fcs),
            pcapng(&[], &has_fcs),
        ] {
            assert_eq!(sent(&replay(&file, "")), [1, 1514]);
        }
        replay(&pcapng(&[], &unknown), "").expect(1, &["1518 bytes"]);
    }
}

#[test]
fn a_gzipped_capture_is_replayed_whether_it_has_one_member_or_several() {
    let (old, new) = (pcap(ETHERNET, PACKETS), Order::Big.pcapng(ETHERNET, PACKETS));
    for file in [gzip(&old), gzip(&new), [gzip(&new[..3]), gzip(&new[3..])].concat()] {
        assert_eq!(sent(&replay(&file, "--count 8")), [8, 2 * 2635]);
    }
}

#[test]
fn standard_input_is_replayed_from_a_pipe_or_from_where_its_file_was_left() {
    let capture = pcap(ETHERNET, PACKETS);
    let program = |name| command(&format!("gen --port mock:virtio --json --pcap {name} --count 8"));
    assert_eq!(sent(&feed(program("-"), &capture[..])), [8, 2 * 2635]);
    assert_eq!(sent(&feed(program("/dev/stdin"), &gzip(&capture)[..])), [8, 2 * 2635]);
    feed(program("-"), io::repeat(b'y')).expect(1, &["not a pcap"]);

    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&[b"#!\n", &capture[..]].concat()).unwrap();
    file.seek(SeekFrom::Start(3)).unwrap();
    assert_eq!(sent(&Running::new(program("-").stdin(file)).wait()), [8, 2 * 2635]);
}

#[test]
fn ip_is_replayed_from_every_link_type_that_holds_it_and_the_rest_is_counted() {
    let ip = [0x45; 100];
    let cooked = [&[0, 4, 0, 1, 0, 6, 2, 0, 0, 0, 0, 9, 0, 0, 8, 0][..], &ip].concat();
    let cooked_2 =
        [&[8, 0, 0, 0, 0, 0, 0, 1, 0, 1, 4, 6, 2, 0, 0, 0, 0, 9, 0, 0][..], &ip].concat();
    let packets = [
        (ETHERNET, vec![0x42; 114]),
        (LINUX_SLL, cooked),
        (LINUX_SLL2, cooked_2),
        (RAW, ip.into()),
        (NULL, [&[2, 0, 0, 0][..], &ip].concat()),
        (IEEE_802_11, ip.into()),
    ];
    for order in ORDERS {
        let mut mixed = order.section(&[]);
        for (number, (link, data)) in (0..).zip(&packets) {
            let len = data.len() as u32;
            mixed.extend(
                [order.interface(*link, &[]), order.packet(number, data, len, &[])].concat(),
            );
            let alone = [
                order.pcap(MICROSECONDS, *link, &[]),
                order.words(&[0, 0, len, len]),
                data.clone(),
            ];
            match (*link, replay(&alone.concat(), "")) {
                (IEEE_802_11, ended) => {
                    _ = ended.expect(1, &["nothing to send", "IEEE802_11 (105)"])
                }
                (_, ended) => assert_eq!(sent(&ended), [1, 114], "{link}"),
            }
        }
        // A new section numbers its interfaces anew.
        mixed.extend(Order::Little.pcapng(IEEE_802_11, &[(60, 60)]));
        let ended = replay(&mixed, "--to-mac 02:00:00:00:00:07");
        assert_eq!(sent(ended.expect(0, &["2 of 7 packets are left out", "(105)"])), [5, 5 * 114]);
        assert_eq!(ended.json()["drops"]["other_link_type"], 2);
    }
    replay(&pcap(ETHERNET, PACKETS), "--to-mac 02:00:00:00:00:07")
        .expect(2, &["--to-mac", "unchanged"]);
}

#[test]
fn the_whole_packets_of_a_file_that_is_cut_short_are_sent_with_a_note() {
    for file in [pcap(ETHERNET, PACKETS), Order::Big.pcapng(ETHERNET, PACKETS)] {
        // Cuts in the last packet's data, and in its header.
        for cut in [&file[..file.len() - 1], &file[..file.len() - 105]] {
            let mut unfinished = GzEncoder::new(Vec::new(), Compression::default());
            unfinished.write_all(cut).and_then(|()| unfinished.flush()).unwrap();
            for file in [cut, &gzip(cut), unfinished.get_ref()] {
                assert_eq!(
                    sent(replay(file, "").expect(0, &["cut short after packet 3"])),
                    [3, 1635]
                );
            }
        }
        let zipped = gzip(&file);
        let ended = replay(&zipped[..zipped.len() - 3], "");
        assert_eq!(sent(ended.expect(0, &["cut short after packet 4"])), [4, 2635]);
    }
}

#[test]
fn a_packet_that_holds_more_than_its_stated_length_is_sent_whole_with_a_note() {
    let packets = &[(60, 60), (100, 60), (70, 0)];
    for file in [pcap(ETHERNET, packets), Order::Big.pcapng(ETHERNET, packets)] {
        assert_eq!(sent(replay(&file, "").expect(0, &["2 of 3 packets hold more"])), [3, 230]);
    }
}

#[test]
fn a_runt_is_left_out_and_counted() {
    let ended = replay(&pcap(ETHERNET, &[(60, 60), (13, 13), (14, 14)]), "");
    assert_eq!(sent(ended.expect(0, &["1 of 3 packets are left out", "packet 2 has 13"])), [2, 74]);
    assert_eq!(ended.json()["drops"]["tx_runt"], 1);
}

#[test]
fn a_full_frame_with_one_tag_of_either_kind_is_sent_unless_the_port_adds_its_own() {
    for tag in [[0x88, 0xa8], [0x81, 0x00]] {
        let file = |len: u32| {
            let mut file = pcap(ETHERNET, &[(len, len)]);
            file[24 + 16 + 12..][..2].copy_from_slice(&tag);
            file
        };
        for model in ["virtio", "e1000e", "igb"] {
            assert_eq!(
                sent(&replay_on(&format!("mock:{model},mtu=1500"), &file(1518), "")),
                [1, 1518]
            );
        }
        replay(&file(1519), "").expect(1, &["1519 bytes", "mtu=1501"]);
        replay_on("mock:virtio,vlan=7", &file(1518), "").expect(1, &["mtu=1504"]);
    }
}

#[test]
fn the_advice_for_packets_that_are_too_long_works() {
    // The last is of BIG TCP, which is longer than any snapshot.
    let unsegmented = pcap(ETHERNET, &[(14546, 14546), (60, 60), (100, 100), (200, 400_000)]);
    let refusal = replay(&unsegmented, "");
    refusal.expect(1, &["packet 1 has 14546", "--skip-oversize", "2 of 4"]);
    assert!(
        refusal.output.is_empty() && refusal.errors.matches("mtu=").count() == 1,
        "{refusal:?}"
    );
    let ended = replay(&unsegmented, "--skip-oversize");
    assert_eq!(sent(ended.expect(0, &["2 of 4 packets are left out"])), [2, 160]);
    assert_eq!(ended.json()["drops"]["tx_oversize"], 2);
    assert_eq!(sent(&replay(&unsegmented, "--skip-oversize --count 5")), [5, 380]);

    let jumbo = pcap(ETHERNET, &[(60, 60), (9014, 9014)]);
    replay(&jumbo, "").expect(1, &["packet 2 has 9014", "--skip-oversize", "mtu=9000"]);
    assert_eq!(sent(&replay_on("mock:virtio,mtu=9000", &jumbo, "")), [2, 9074]);
    replay(&pcap(ETHERNET, &[(2000, 2000)]), "--skip-oversize").expect(1, &["nothing to send"]);
}

#[test]
fn a_capture_larger_than_the_memory_allowed_is_streamed_from_a_file_or_a_pipe() {
    const PACKETS: u64 = 16_000;
    const LEN: u32 = 9014;
    const ALLOWED: u64 = 112 << 20;
    const { assert!(PACKETS * LEN as u64 > ALLOWED) };
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&pcap(ETHERNET, &[])).unwrap();
    let packet = &pcap(ETHERNET, &[(LEN, LEN)])[24..];
    (0..PACKETS).for_each(|_| file.write_all(packet).unwrap());

    let program = |name: &str, more: &str| {
        let port = "mock:virtio,mtu=9000,ring=64,hugepages=off";
        let mut program = command(&format!("gen --port {port} --json --pcap {name} {more}"));
        let limit = Rlimit { current: Some(ALLOWED), maximum: Some(ALLOWED) };
        // SAFETY: the closure only makes a system call.
        unsafe { program.pre_exec(move || Ok(setrlimit(Resource::Data, limit)?)) };
        program
    };
    let all = |packets: u64| [packets, packets * u64::from(LEN)];
    let open = || File::open(file.path()).unwrap();
    let from_file = Running::new(&mut program(file.path().to_str().unwrap(), "")).wait();
    assert_eq!(sent(&from_file), all(PACKETS));
    let round_again = format!("--count {}", PACKETS + 100);
    assert_eq!(sent(&feed(program("-", &round_again), open())), all(PACKETS + 100));

    let mut homeless = program("-", "");
    homeless.env("TMPDIR", file.path().join("absent"));
    feed(homeless, open()).expect(1, &["absent", "TMPDIR"]);
}

#[test]
fn a_damaged_file_sends_nothing_and_says_why() {
    let (good, good_ng) = (pcap(ETHERNET, PACKETS), Order::Big.pcapng(ETHERNET, PACKETS));
    let spoil = |file: &[u8], at: usize| [&file[..at], &[0x7f], &file[at + 1..]].concat();
    let zipped = gzip(&good);
    let cases: &[(&[u8], &[&str])] = &[
        (b"", &["empty"]),
        (b"No.,Time,Source", &["not a pcap or pcapng"]),
        (b"\x28\xb5\x2f\xfd", &["compressed", "zstdcat"]),
        (b"\x1f\x8b\x08\x00", &["cut short", "before its first packet"]),
        (&good[..10], &["cut short", "before its first packet"]),
        (&good[..50], &["cut short", "before its first packet"]),
        (&good[..24], &["no packets"]),
        (&spoil(&good, 111), &["damaged at byte 100", "after packet 1", "`head -c 100`"]),
        (&gzip(&spoil(&good, 111)), &["after packet 1", "`zcat | head -c 100`"]),
        (&spoil(&zipped, zipped.len() - 1), &["gzip stream is damaged"]),
        (&spoil(&good_ng, good_ng.len() - 1), &["after packet 3", "length"]),
        (&spoil(&good_ng, 52), &["before its first packet", "length"]),
        (&pcap(ETHERNET, &[(13, 13)]), &["nothing to send", "packet 1 has 13", "Ethernet header"]),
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
