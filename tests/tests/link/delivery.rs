//! Exact bytes, once and in order. The engine checks each byte as it arrives.

use std::time::Duration;

use barewire::DropReason;
use barewire_net::datagram::Network;
use barewire_tests::sim::cluster::{Cluster, address};
use barewire_tests::sim::net::{Faults, Links};
use barewire_tests::sim::random::Random;
use barewire_transport::link::Lane::{Reply, Request};
use barewire_transport::link::{Failure, Lane};
use barewire_transport::reliable::Config;

use crate::{ACK, DATA};

/// Two nodes with a connection, and nothing in flight.
pub fn connected(links: Links, config: &Config) -> Cluster {
    let mut cluster = Cluster::with(1, links, 2, config);
    cluster.send(0, 1, Request, 1);
    cluster.finish();
    cluster.settle();
    cluster
}

/// Runs a short exchange without the packets numbered in `dropped`, and says how many were sent.
fn exchange(is_crossed: bool, dropped: [u64; 2]) -> u64 {
    let config =
        Config { peers: 2, packets_in_flight: 16, reorder_bytes: 16 << 10, ..Config::default() };
    let mut cluster = Cluster::with(dropped[0], Links::default(), 2, &config);
    let mut numbers = 0..;
    cluster.net.set_filter(move |_| !dropped.contains(&numbers.next().unwrap()));
    cluster.send(0, 1, Request, 4000);
    cluster.send(1, 1, Request, 10);
    if is_crossed {
        cluster.send(1, 0, Request, 10);
    }
    cluster.finish();
    cluster.send(1, 0, Reply, 2000);
    // The close carries the last acknowledgement, if that was lost.
    assert!(
        cluster.run_until(Duration::from_secs(1), |it| it.view(0, 1).lanes[1].received == 2000)
    );
    assert_eq!(cluster.received(0, 1), if is_crossed { 2010 } else { 2000 }, "{dropped:?}");
    assert_eq!((cluster.received(1, 0), cluster.received(1, 1)), (4000, 10), "{dropped:?}");
    cluster[0].close(address(1));
    cluster.settle();
    assert_eq!(cluster[1].engine.acknowledged, if is_crossed { 2020 } else { 2010 }, "{dropped:?}");
    assert_eq!(cluster.view(1, 0).failures, [Failure::Closed], "{dropped:?}");
    assert_eq!(cluster[0].link.statistics().connections, 1, "{dropped:?}");
    cluster.net.tally().sent
}

#[test]
fn dropping_any_packet_or_pair_of_a_short_exchange_changes_nothing() {
    for is_crossed in [false, true] {
        // Repairs add packets, which are dropped in their turn.
        let packets = exchange(is_crossed, [u64::MAX; 2]) + 4;
        for first in 0..packets {
            (first..packets).for_each(|second| _ = exchange(is_crossed, [first, second]));
        }
    }
}

fn storm(random: &mut Random) -> Faults {
    Faults {
        loss: random.pick(&[0.0, 0.01, 0.1, 0.3]),
        bursts: random.pick(&[0.0, 0.005]),
        longest_burst: 40,
        duplication: random.pick(&[0.0, 0.05, 1.0]),
        reordering: random.pick(&[0.0, 0.05, 0.5]),
        longest_delay: Duration::from_micros(random.pick(&[5, 100, 20_000])),
        corruption: random.pick(&[0.0, 0.05]),
        path_mtu: random.pick(&[None, None, None, Some(1300), Some(576)]),
        reports_mtu: random.chance(0.5),
    }
}

#[test]
fn streams_survive_every_mix_of_faults_with_pools_of_any_size() {
    for seed in 0..300 {
        let mut random = Random::new(seed);
        let config = Config {
            peers: 3,
            packets_in_flight: random.pick(&[1, 8, 4096]),
            reorder_bytes: random.pick(&[0, 16 << 10, 256 << 10]),
            ..Config::default()
        };
        let links = Links {
            ring: random.pick(&[16, 512]),
            switch_buffer: random.pick(&[8 << 10, 1 << 20]),
            ..Links::default()
        };
        let mut cluster = Cluster::with(seed, links, 3, &config);
        let faults = storm(&mut random);
        cluster.net.set_faults(faults);
        let mut sent = [[0; 3]; 3];
        for _ in 0..40 {
            let [from, to] = [(); 2].map(|()| random.below(3) as usize);
            let (lane, most) = (random.pick(&Lane::BOTH), random.pick(&[10, 3000, 60_000]));
            let bytes = 1 + random.below(most);
            sent[from][to] += bytes;
            cluster.send(from, to, lane, bytes);
            cluster.view(to, from).lanes[lane as usize].is_stopped = random.chance(0.2);
            cluster[from].engine.is_patient = random.chance(0.5);
            let pause = random.pick(&[0, 30, 2000]);
            cluster.run_for(Duration::from_micros(pause));
        }
        let pairs = || (0..3).flat_map(|from| (0..3).map(move |to| (from, to)));
        for (from, to) in pairs() {
            cluster.view(to, from).lanes.iter_mut().for_each(|lane| lane.is_stopped = false);
        }
        println!("seed {seed}: {faults:?}");
        cluster.finish();
        cluster.settle();
        for (from, to) in pairs() {
            assert_eq!(cluster.view(to, from).failures, []);
            assert_eq!(cluster.received(to, from), sent[from][to]);
        }
    }
}

#[test]
fn flipped_bits_and_duplicates_are_counted() {
    let mut cluster = connected(Links::default(), &Config::default());
    cluster.net.set_faults(Faults { duplication: 0.2, corruption: 0.2, ..Faults::default() });
    cluster.send(0, 1, Request, 200_000);
    cluster.finish();
    let drops = cluster[1].network.counters().drops;
    assert!(
        drops.get(DropReason::BadChecksum) > 10 && drops.get(DropReason::Duplicate) > 10,
        "{drops:?}"
    );
}

#[test]
fn a_stopped_lane_holds_its_sender_back_and_lets_the_other_lane_by() {
    for reorder_bytes in [0, 2 << 20] {
        let mut cluster =
            connected(Links::default(), &Config { reorder_bytes, ..Config::default() });
        cluster.view(1, 0).lanes[0].is_stopped = true;
        cluster.send(0, 1, Request, 10 << 20);
        cluster.run_for(Duration::from_secs(10));
        assert_eq!(cluster.view(0, 1).lanes[0].acknowledged, 1);
        assert!(cluster.net.tally().sent < 200, "{:?}", cluster.net.tally());

        cluster.send(0, 1, Reply, 100_000);
        assert!(
            cluster.run_until(Duration::from_millis(5), |it| it.view(1, 0).lanes[1].received
                == 100_000)
        );
        cluster.view(1, 0).lanes[0].is_stopped = false;
        assert!(cluster.finish() < Duration::from_millis(100));
        assert_eq!(cluster.received(1, 0), 1 + (10 << 20) + 100_000);
    }
}

#[test]
fn a_lone_send_arrives_though_its_sender_never_polls_again() {
    let mut cluster = connected(Links::default(), &Config::default());
    cluster.paused = vec![0];
    cluster.send(0, 1, Request, 8);
    cluster.run_for(Duration::from_micros(20));
    assert_eq!(cluster.received(1, 0), 9);
}

#[test]
fn a_send_completes_though_its_receiver_never_polls_again() {
    let mut cluster = connected(Links::default(), &Config::default());
    cluster.send(0, 1, Request, 8);
    cluster.run_until(Duration::from_secs(1), |it| it.received(1, 0) == 9);
    cluster.paused = vec![1];
    assert!(cluster.finish() < Duration::from_micros(20));
}

#[test]
fn sends_between_two_polls_share_packets() {
    let mut cluster = connected(Links::default(), &Config::default());
    let packets = cluster.record();
    (0..41).for_each(|_| cluster.send(0, 1, Request, 32));
    cluster.finish();
    let packets = packets.lock().unwrap();
    let data = packets.iter().filter(|it| it.payload[1] == DATA).map(|it| it.payload.len() - 36);
    assert_eq!(data.collect::<Vec<_>>(), [32, 40 * 32]);
}

#[test]
fn acknowledgements_that_nobody_awaits_ride_on_the_answers() {
    let mut cluster = connected(Links::default(), &Config::default());
    let packets = cluster.record();
    for turn in 0..200 {
        let (from, to) = (turn % 2, 1 - turn % 2);
        let before = cluster.received(to, from);
        cluster[from].engine.is_patient = true;
        cluster.send(from, to, Request, 8);
        assert!(cluster.run_until(Duration::from_micros(12), |it| it.received(to, from) > before));
    }
    cluster.finish();
    assert_eq!(packets.lock().unwrap().iter().filter(|it| it.payload[1] == ACK).count(), 1);
    assert_eq!(cluster[0].link.statistics().retransmits, 0);
}

#[test]
fn a_lost_last_packet_is_repaired_in_a_few_round_trips() {
    let mut cluster = connected(Links::default(), &Config::default());
    let mut is_first = true;
    cluster.net.set_filter(move |_| !std::mem::take(&mut is_first));
    cluster.send(0, 1, Request, 8);
    assert!(cluster.finish() < Duration::from_micros(100));
    let peer = cluster[0].peer(address(1));
    let statistics = cluster[0].link.peer_statistics(peer);
    assert_eq!((statistics.retransmits, statistics.round_trip.as_micros() / 5), (1, 4));
}
