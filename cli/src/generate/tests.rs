use barewire::mock::Lab;
use barewire_tests::frames::numbered;
use clap::Parser;

use super::*;
use crate::capture::Destination;
use crate::fixture::{Tapped, drive};
use crate::{Arguments, Command};

const NEIGHBOUR: [u8; 6] = [2, 9, 8, 7, 6, 5];

fn options(arguments: &str) -> Options {
    let line = format!("barewire gen --port mock:virtio {arguments}");
    let Command::Gen(options) = Arguments::parse_from(line.split_whitespace()).command else {
        panic!()
    };
    options
}

/// What the NIC sends for `gen ARGUMENTS --count COUNT`, once it has been sent `heard`.
fn generate(keys: &str, arguments: &str, heard: &[Vec<u8>], count: u64) -> Vec<Vec<u8>> {
    let options = options(arguments);
    let end = Tapped::new(&Lab::new(), &format!("mac=02:00:00:00:00:01,{keys}"));
    let arena = Arena::for_port(&end.spec).unwrap();
    let port = end.open(&arena);
    heard.iter().for_each(|frame| end.tap.send(frame));
    let mut queues = nic::queues(&port).unwrap();
    let flows = Flows::new(&options, &port, &mut queues).unwrap();
    let jobs = queues.into_iter().map(|queue| Sender::new(queue, flows.clone(), options.burst));
    let [sent] = drive(count, [&end], vec![port], jobs.collect());
    sent
}

fn arp_reply(ip: [u8; 4]) -> Vec<u8> {
    let fixed = [8, 6, 0, 1, 8, 0, 6, 4, 0, 2];
    [&[0xff; 6][..], &NEIGHBOUR, &fixed, &NEIGHBOUR, &ip, &[0; 28]].concat()
}

#[test]
fn the_default_frame_is_udp_between_the_test_addresses() {
    let ethernet = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 8, 0];
    let ip = [0x45, 0, 0, 50, 0, 0, 0x40, 0, 64, 17, 0xae, 0x93, 198, 18, 0, 1, 198, 18, 0, 2];
    let udp = [4, 0, 0, 9, 0, 30, 0x6f, 0x81];
    assert_eq!(generate("", "", &[], 1), [[&ethernet[..], &ip, &udp, &[0; 22]].concat()]);
}

#[test]
fn flows_take_turns_across_bursts() {
    let frames = generate("", "--flows 5 --burst 3", &[], 100);
    let sources = frames.iter().map(|frame| u16::from_be_bytes([frame[34], frame[35]]));
    assert!(sources.eq((1024..1029).cycle().take(100)));
}

#[test]
fn arp_finds_the_gateway_and_nothing_that_was_heard_goes_out_again() {
    let mut heard: Vec<_> = (0..600).map(|n| numbered([0xff; 6], [4; 6], n, 1500)).collect();
    heard.push(arp_reply([10, 0, 0, 254]));
    let keys = "ip=10.0.0.2/24,gateway=10.0.0.254";
    let frames = generate(keys, "--to 192.0.2.1:53 --size 1514", &heard, 3000);

    let (request, udp) = frames.split_first().unwrap();
    assert_eq!((&request[28..32], &request[38..42]), (&[10, 0, 0, 2][..], &[10, 0, 0, 254][..]));
    assert_eq!(udp.len(), 3000);
    for frame in udp {
        assert_eq!(
            (&frame[..6], &frame[26..34]),
            (&NEIGHBOUR[..], &[10, 0, 0, 2, 192, 0, 2, 1][..])
        );
        assert_eq!(frame[42..], [0; 1472]);
    }
}

#[test]
fn groups_and_broadcasts_need_no_arp() {
    let mac = |to| generate("ip=10.0.0.2/24", &format!("--to {to}:9"), &[], 1)[0][..6].to_vec();
    assert_eq!(mac("239.129.2.3"), [1, 0, 0x5e, 1, 2, 3]);
    assert_eq!(mac("10.0.0.255"), [0xff; 6]);
    assert_eq!(mac("255.255.255.255"), [0xff; 6]);
}

#[test]
fn what_was_recorded_is_replayed_byte_for_byte_and_round_again() {
    let frames: Vec<_> =
        (0..700).map(|n| numbered([2; 6], [4; 6], n, 60 + 2 * n as usize)).collect();
    let directory = tempfile::tempdir().unwrap();
    // The longer captures are streamed.
    for (name, count) in [("a.pcap", 700), ("b.pcapng", 700), ("c.pcap", 300), ("d.pcapng", 7)] {
        let frames = &frames[..count];
        let path = directory.path().join(name);
        let end = Tapped::new(&Lab::new(), "");
        let arena = Arena::for_port(&end.spec).unwrap();
        let port = end.open(&arena);
        let mut queue = port.queue(0).unwrap();
        let recorded = Destination::claim(&path, false).unwrap().record(|mut recorder| {
            for bytes in frames {
                let mut frame = queue.allocate(bytes.len()).unwrap();
                frame.copy_from_slice(bytes);
                recorder.record(&[frame])?;
            }
            recorder.flush()
        });
        recorded.unwrap();

        let capture = Capture::open(&path, false).unwrap();
        let replay = Replay::new(capture, &options(""), &port, &mut queue).unwrap();
        assert_eq!(replay.frames(), count as u64);
        let job = Sender::new(queue, replay, BurstSize { burst: 32 });
        let [sent] = drive(1000, [&end], vec![port], vec![job]);
        assert!(sent.iter().eq(frames.iter().cycle().take(1000)), "{name}");
    }
}
