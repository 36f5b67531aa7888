//! Peers that may not connect, and packets that make no sense.

use std::time::Duration;

use barewire::DropReason;
use barewire_net::datagram::Network;
use barewire_tests::sim::cluster::{Cluster, address};
use barewire_tests::sim::net::{Links, Packet};
use barewire_tests::sim::random::Random;
use barewire_transport::admission::JobKey;
use barewire_transport::link::Failure;
use barewire_transport::link::Lane::Request;
use barewire_transport::reliable::Config;

use crate::delivery::connected;
use crate::{ACK, DATA, HELLO, reseal};

/// Has node 0 send to node 1, and gives why it was turned away.
fn attempt(cluster: &mut Cluster) -> Vec<Failure> {
    cluster.send(0, 1, Request, 100);
    assert!(cluster.finish() < Duration::from_millis(1));
    let failures = std::mem::take(&mut cluster.view(0, 1).failures);
    assert_eq!(cluster[1].engine.partners.is_empty(), !failures.is_empty());
    failures
}

#[test]
fn only_peers_with_the_same_job_key_connect() {
    let keys = [JobKey::NONE, JobKey::new(b""), JobKey::new(b"one job"), JobKey::new(b"another")];
    for (ours, theirs) in keys.into_iter().flat_map(|ours| keys.map(|theirs| (ours, theirs))) {
        let mut cluster = Cluster::new(1, Links::default(), 2);
        cluster[0].set_job_key(ours);
        cluster[1].set_job_key(theirs);
        assert_eq!(
            attempt(&mut cluster),
            Vec::from_iter((ours != theirs).then_some(Failure::JobKey))
        );
        assert_eq!(
            cluster[1].network.counters().drops.get(DropReason::Refused),
            u64::from(ours != theirs)
        );
    }
}

#[test]
fn another_wire_version_is_refused_with_its_number() {
    let mut cluster = Cluster::new(1, Links::default(), 2);
    // Each side sees the other's packets as of another version.
    cluster.net.set_filter(|packet| {
        packet.payload[0] = if packet.payload[1] == HELLO { 7 } else { 9 };
        reseal(&mut packet.payload);
        true
    });
    assert_eq!(attempt(&mut cluster), [Failure::Version(9)]);
}

#[test]
fn a_peer_with_no_room_refuses_until_it_has_some() {
    let mut cluster = Cluster::new(1, Links::default(), 2);
    cluster[1].engine.is_full = true;
    assert_eq!(attempt(&mut cluster), [Failure::NotAdmitted]);
    cluster[1].engine.is_full = false;
    assert_eq!(attempt(&mut cluster), []);
}

#[test]
fn a_fragment_that_the_engine_calls_malformed_fails_both_ends() {
    let mut cluster = connected(Links::default(), &Config::default());
    cluster[1].engine.is_offended = true;
    cluster.send(0, 1, Request, 100);
    cluster.finish();
    assert_eq!(cluster.view(0, 1).failures, [Failure::Violation]);
    assert_eq!(cluster.view(1, 0).failures, [Failure::Violation]);
    assert_eq!(cluster[1].network.counters().drops.get(DropReason::Violation), 1);
}

/// A connected pair, and the last fragment that node 0 sent.
fn with_sample() -> (Cluster, Packet) {
    let mut cluster = connected(Links::default(), &Config::default());
    let tape = cluster.record();
    cluster.send(0, 1, Request, 100);
    cluster.finish();
    let sample = tape.lock().unwrap().iter().rfind(|it| it.payload[1] == DATA).cloned();
    (cluster, sample.unwrap())
}

#[test]
fn a_well_formed_packet_that_breaks_the_rules_is_counted_and_does_no_harm() {
    type Change = fn(&mut Vec<u8>);
    let changes: [(&str, Change); 7] = [
        ("an unknown kind", |packet| packet[1] = 99),
        ("a number beyond the span", |packet| {
            packet[12..16].copy_from_slice(&70_000u32.to_le_bytes())
        }),
        ("an ACK of what was not sent", |packet| packet[16] += 1),
        ("an empty fragment", |packet| packet.truncate(36)),
        ("half a header", |packet| packet.truncate(20)),
        ("missing SACK ranges", |packet| (packet[1], packet[8], packet[32]) = (ACK, 1, 50)),
        ("a piece outside its fragment", |packet| {
            (packet[1], packet[12]) = (7, packet[12] + 1);
            packet[36..40].copy_from_slice(&[92, 0, 40, 0]);
        }),
    ];
    for (name, change) in changes {
        let (mut cluster, mut packet) = with_sample();
        change(&mut packet.payload);
        reseal(&mut packet.payload);
        cluster.net.inject(packet);
        cluster.send(0, 1, Request, 10_000);
        cluster.finish();
        assert_eq!(cluster[1].network.counters().drops.get(DropReason::Violation), 1, "{name}");
        assert_eq!(cluster.received(1, 0), 10_101, "{name}");
    }
}

#[test]
fn any_header_with_a_right_crc_harms_at_most_its_own_connection() {
    let config = Config {
        silence_limit: Duration::from_secs(1),
        reorder_bytes: 32 << 10,
        ..Config::default()
    };
    for seed in 0..100 {
        let mut cluster = Cluster::with(seed, Links::default(), 3, &config);
        // The engines would take a fragment in the wrong place for a fault of the link's.
        cluster.view(0, 1).is_trusted = true;
        cluster.view(1, 0).is_trusted = true;
        let mut random = Random::new(seed);
        cluster.net.set_filter(move |packet| {
            let bytes = &mut packet.payload;
            if ![packet.from, packet.to].contains(&address(2)) && random.chance(0.1) {
                let len = 12 + random.below(600) as usize;
                if random.chance(0.2) {
                    bytes.resize(len, random.word() as u8);
                }
                let at = random.below(bytes.len().min(40) as u64) as usize;
                let any = random.word() as u8;
                bytes[at] = random.pick(&[0, 0xff, any % 10, any, bytes[at].wrapping_add(1)]);
                reseal(bytes);
            }
            true
        });
        for (from, to) in [(0, 1), (1, 0), (0, 2), (2, 0)] {
            cluster.send(from, to, Request, 200_000);
        }
        cluster.run_for(Duration::from_millis(5));
        cluster.kill(1);
        cluster.finish();
        cluster.settle();
        assert_eq!((cluster.received(2, 0), cluster.received(0, 2)), (200_000, 200_000));
    }
}
