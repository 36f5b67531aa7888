//! Keeping a link full, and sharing it. These are figures of the simulation, on virtual time.

use std::time::Duration;

use barewire::DropReason;
use barewire_hal_core::Clock;
use barewire_net::datagram::Network;
use barewire_tests::sim::cluster::{
    Cluster, address, incast, lone_share, path, roomy, share_beside_cubic, streaming_rate,
};
use barewire_tests::sim::net::{Faults, Links};
use barewire_transport::link::Lane::{Reply, Request};

#[test]
fn one_percent_of_loss_costs_a_stream_little_more_than_the_repeats() {
    let clean = streaming_rate(1, 0.0);
    assert!(clean > 0.93 * 25e9, "{clean}");
    for seed in 1..=3 {
        let share = streaming_rate(seed, 0.01) / clean;
        assert!(share > 0.97, "{share}");
    }
}

#[test]
fn many_senders_fill_a_shallow_switch_fairly_with_marks_or_without() {
    for (senders, switch_buffer, marks_above) in [
        (64, 128 << 10, Some(32 << 10)),
        (64, 128 << 10, None),
        (64, 32 << 10, None),
        (64, 1 << 20, None),
        (4, 128 << 10, Some(32 << 10)),
    ] {
        let links = Links { switch_buffer, marks_above, ..Links::default() };
        let (goodput, fairness) = incast(1, links, senders);
        assert!(goodput > 0.9 && fairness > 0.98, "{senders} on {links:?}: {goodput}, {fairness}");
    }
}

/// Each has TCP's sawtooth, so over a few milliseconds their shares are less even than a crowd's.
#[test]
fn a_few_senders_that_see_only_loss_share_a_shallow_switch() {
    let links =
        Links { switch_buffer: 128 << 10, jitter: Duration::from_micros(2), ..Links::default() };
    for seed in 1..=3 {
        let (goodput, fairness) = incast(seed, links, 4);
        assert!(goodput > 0.9 && fairness > 0.95, "{goodput}, {fairness}");
    }
}

#[test]
fn marks_keep_a_switch_from_overflowing() {
    let links = Links { switch_buffer: 256 << 10, marks_above: Some(32 << 10), ..Links::default() };
    let mut cluster = Cluster::new(1, links, 5);
    cluster.rates_into_first(Duration::from_millis(2));
    assert_eq!(cluster.net.tally().overflowed, 0);
    assert!(cluster[1].link.statistics().congestion_marks > 0);
}

#[test]
fn sustained_loss_shrinks_the_window() {
    let mut cluster = Cluster::new(1, Links { switch_buffer: 32 << 10, ..Links::default() }, 3);
    cluster.rates_into_first(Duration::from_millis(5));
    let tally = cluster.net.tally();
    assert!(tally.overflowed > 0 && tally.overflowed < tally.sent / 15, "{tally:?}");
}

#[test]
fn senders_together_never_overrun_their_receivers_ring() {
    let mut cluster = Cluster::new(1, Links { ring: 128, ..Links::default() }, 9);
    cluster.rates_into_first(Duration::from_millis(1));
    cluster.paused = vec![0];
    cluster.run_for(Duration::from_micros(100));
    cluster.paused.clear();
    cluster.run_for(Duration::from_millis(1));
    assert!((1..9).all(|sender| cluster[sender].link.statistics().retransmits <= 1));
}

#[test]
fn reordering_is_soon_not_taken_for_loss() {
    let mut cluster = Cluster::new(1, Links::default(), 2);
    let longest_delay = Duration::from_micros(8);
    cluster.net.set_faults(Faults { reordering: 0.3, longest_delay, ..Faults::default() });
    assert!(cluster.rates_into_first(Duration::from_millis(3))[0] > 0.9 * 25e9);
    assert!(cluster[1].link.statistics().retransmits < 50);
}

#[test]
fn a_long_path_is_learned_and_not_flooded_with_probes() {
    let mut cluster =
        Cluster::new(1, Links { delay: Duration::from_millis(40), ..Links::default() }, 2);
    cluster.send(0, 1, Request, 2 << 20);
    assert!(cluster.finish() < Duration::from_secs(1));
    assert_eq!(cluster[0].link.statistics().retransmits, 0);
}

#[test]
fn a_stream_fills_a_path_that_holds_more_than_its_receivers_ring() {
    for (megabits, rtt) in [(100_000, 100), (2000, 10_000)] {
        let share = lone_share(1, path(megabits, Duration::from_micros(rtt), 1.0), 25);
        assert!(share > 0.92, "{megabits} Mbit/s at {rtt} µs: {share}");
    }
}

#[test]
fn a_stream_shares_a_drop_tail_switch_with_cubic() {
    for (megabits, rtt, buffer) in [(25_000, 20, 4.0), (50, 20_000, 0.25), (50, 20_000, 2.0)] {
        let share = share_beside_cubic(1, path(megabits, Duration::from_micros(rtt), buffer), 1000);
        assert!((0.5..2.0).contains(&share), "{megabits} Mbit/s at {rtt} µs, {buffer}: {share}");
    }
}

#[test]
fn a_stream_drains_the_queue_that_it_makes_in_a_deep_buffer() {
    let rtt = Duration::from_millis(10);
    let mut cluster = roomy(1, path(200, rtt, 10.0), 2);
    let goodput: f64 = cluster.rates_into_first(100 * rtt).iter().sum();
    let waits = (0..200).map(|_| {
        cluster.run_for(rtt);
        cluster.net.queue_to(address(0).ip())
    });
    let mean = waits.sum::<Duration>() / 200;
    assert!(goodput > 0.9 * 200e6 && mean < rtt / 4, "{goodput} with a queue of {mean:?}");
    assert_eq!(cluster.net.tally().overflowed, 0);
}

#[test]
fn a_peer_that_polls_seldom_is_not_taken_for_a_queue() {
    let mut cluster = Cluster::new(1, Links::default(), 2);
    cluster.rates_into_first(Duration::from_millis(1));
    let [early, late] = [(); 2].map(|()| {
        let before = cluster.received(0, 1);
        for _ in 0..100 {
            cluster.paused = vec![0];
            cluster.run_for(Duration::from_millis(3));
            cluster.paused.clear();
            cluster.run_for(Duration::from_micros(10));
        }
        (cluster.received(0, 1) - before) / 100 / 1436
    });
    assert!(early.min(late) > 400, "{early} and then {late} packets a turn");
}

#[test]
fn a_window_leaves_over_its_round_trip_after_a_pause() {
    let rtt = Duration::from_millis(10);
    let mut cluster = roomy(1, Links { ring: 4096, ..path(25_000, rtt, 1.0) }, 2);
    cluster.send(1, 0, Request, 8 << 20);
    cluster.finish();
    cluster.run_for(10 * rtt);
    let (before, peer) = (cluster.net.tally().sent, cluster[1].peer(address(0)));
    let window = cluster[1].link.peer_statistics(peer).window as u64;
    cluster.send(1, 0, Request, 8 << 20);
    cluster.run_for(rtt / 10);
    let sent = cluster.net.tally().sent - before;
    assert!(window > 2000 && sent < window / 3, "{sent} of {window} packets");
}

#[test]
fn a_large_window_with_more_gaps_than_an_ack_can_list_delivers_every_byte() {
    for (seed, loss) in [(1, 0.02), (2, 0.2), (3, 0.5)] {
        let mut cluster = roomy(seed, path(2000, Duration::from_millis(10), 1.0), 2);
        cluster.send(1, 0, Request, 20 << 20);
        cluster.send(1, 0, Reply, 10 << 20);
        assert!(cluster.run_until(Duration::from_secs(1), |it| it.received(0, 1) > 8 << 20));
        let longest_delay = Duration::from_millis(2);
        cluster.net.set_faults(Faults {
            loss,
            reordering: 0.05,
            longest_delay,
            ..Faults::default()
        });
        cluster.run_for(Duration::from_millis(50));
        cluster.net.heal();
        cluster.finish();
        cluster.settle();
        assert_eq!(cluster.received(0, 1), 30 << 20);
        assert!(loss < 0.1 || cluster[0].network.counters().drops.get(DropReason::NoRoom) > 0);
    }
}

#[test]
fn a_connection_that_opens_just_before_the_clock_wraps_learns_its_path() {
    let (rtt, wrap) = (Duration::from_millis(10), Duration::from_nanos(64 << 32));
    let mut cluster = roomy(1, path(1000, rtt, 1.0), 2);
    // A link's clock runs only while it is polled.
    while Duration::from_nanos(cluster.net.now().0) < wrap - 50 * rtt {
        cluster.run_for(10 * rtt);
        let now = cluster.net.now();
        (0..2).for_each(|node| _ = cluster[node].poll(now));
    }
    assert!(cluster.rates_into_first(20 * rtt)[0] > 0.9e9);
}
