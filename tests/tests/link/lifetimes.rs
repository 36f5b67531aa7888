//! Peers that pause, die, restart and close.

use std::sync::mpsc;
use std::time::Duration;

use barewire::DropReason;
use barewire_hal_core::Clock;
use barewire_net::datagram::Network;
use barewire_queues::Bump;
use barewire_tests::sim::cluster::{Cluster, address};
use barewire_tests::sim::net::{Faults, Links};
use barewire_transport::link::Failure;
use barewire_transport::link::Lane::{Reply, Request};
use barewire_transport::reliable::{Config, Reliable};

use crate::CONFIRM;
use crate::delivery::connected;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_peer_that_stops_polling_for_minutes_resumes_and_others_keep_their_rate() {
    for pause in [120, 290] {
        let mut cluster = Cluster::new(1, Links::default(), 3);
        cluster.send(0, 2, Request, 4 << 20);
        let usual = cluster.finish();
        cluster.send(0, 1, Request, 4 << 20);
        cluster.send(1, 0, Reply, 4 << 20);
        cluster.run_for(Duration::from_micros(500));
        cluster.paused = vec![1];
        cluster.run_for(SECOND);

        cluster.send(0, 2, Request, 4 << 20);
        assert!(cluster.run_until(usual, |it| it.received(2, 0) == 8 << 20));
        let before = cluster.net.tally().sent;
        cluster.run_for(pause * SECOND);
        // A probe and a repeat each second, and the keepalives of the other pair.
        assert!(cluster.net.tally().sent - before < u64::from(2 * pause + pause / 5) + 10);

        cluster.paused.clear();
        assert!(cluster.finish() < Duration::from_millis(20));
        assert_eq!((cluster.received(1, 0), cluster.received(0, 1)), (4 << 20, 4 << 20));
    }
}

#[test]
fn a_partition_that_heals_loses_nothing() {
    let mut cluster = connected(Links::default(), &Config::default());
    cluster.send(0, 1, Request, 2 << 20);
    cluster.run_for(Duration::from_micros(300));
    cluster.net.set_partition(address(0).ip(), address(1).ip(), true);
    cluster.run_for(200 * SECOND);
    cluster.net.heal();
    assert!(cluster.finish() < SECOND + SECOND / 10);
    assert_eq!(cluster.received(1, 0), 1 + (2 << 20));
}

#[test]
fn time_in_which_we_do_not_poll_is_not_the_peers_silence() {
    let mut cluster = connected(Links::default(), &Config::default());
    cluster.paused = vec![0, 1];
    cluster.send(0, 1, Request, 100_000);
    cluster.run_for(3600 * SECOND);
    cluster.paused = vec![1];
    cluster.run_for(SECOND);
    cluster.paused.clear();
    cluster.finish();
    assert_eq!(cluster.received(1, 0), 100_001);
}

#[test]
fn a_peer_killed_at_any_moment_fails_once_within_the_limit_and_others_carry_on() {
    let config = Config { silence_limit: 4 * SECOND, reorder_bytes: 64 << 10, ..Config::default() };
    for (moment, refuses) in (0..60).flat_map(|step| [(step * 3, false), (step * 3, true)]) {
        let mut cluster = Cluster::with(moment, Links { refuses, ..Links::default() }, 3, &config);
        cluster.net.set_faults(Faults { loss: 0.05, ..Faults::default() });
        for (from, to) in [(0, 1), (1, 0), (0, 2)] {
            cluster.send(from, to, Request, 1 << 19);
        }
        cluster.run_for(Duration::from_micros(moment));
        cluster.kill(1);
        let (took, why) = if refuses {
            (SECOND / 4..SECOND * 3, Failure::Refused)
        } else {
            (SECOND * 39 / 10..SECOND * 401 / 100, Failure::Silent)
        };
        let time = cluster.finish();
        assert!(took.contains(&time), "killed after {moment} µs, it was missed in {time:?}");
        cluster.settle();
        assert_eq!(cluster.view(0, 1).failures, [why]);
        assert_eq!(cluster.received(2, 0), 1 << 19);
    }
}

#[test]
fn a_peer_that_is_waited_for_is_checked_each_second_and_an_idle_one_only_kept_alive() {
    let mut cluster = connected(Links::default(), &Config::default());
    let before = cluster.net.tally().sent;
    cluster.run_for(1000 * SECOND);
    assert!((198..=202).contains(&(cluster.net.tally().sent - before)));

    let before = cluster.net.tally().sent;
    cluster.view(0, 1).is_awaited = true;
    let peer = cluster[0].peer(address(1));
    cluster[0].link.wake(peer);
    cluster.run_for(1000 * SECOND);
    assert!((1990..2110).contains(&(cluster.net.tally().sent - before)));
    cluster.kill(1);
    cluster.run_for(298 * SECOND);
    assert_eq!(cluster.view(0, 1).failures, []);
    cluster.run_for(3 * SECOND);
    assert_eq!(cluster.view(0, 1).failures, [Failure::Silent]);
}

#[test]
fn a_restart_ends_the_old_connection_and_its_late_packets_do_nothing() {
    for (restarted, first_to_speak) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let mut cluster = Cluster::new(1, Links::default(), 2);
        let tape = cluster.record();
        cluster.send(0, 1, Request, 5000);
        cluster.finish();
        cluster.send(1, 0, Request, 5000);
        cluster.finish();
        let old = tape.lock().unwrap().clone();

        cluster.restart(restarted, 1500, &Config::default());
        cluster.send(first_to_speak, 1 - first_to_speak, Request, 70);
        cluster.finish();
        // What was meant for the old process is not replayed to the new.
        let arrived = if first_to_speak == restarted { 70 } else { 0 };
        assert_eq!(cluster.received(1 - first_to_speak, first_to_speak), arrived);

        for _ in 0..2 {
            old.iter().for_each(|packet| cluster.net.inject(packet.clone()));
            cluster.send(1 - first_to_speak, first_to_speak, Request, 400);
            cluster.finish();
        }
        assert_eq!(cluster.received(first_to_speak, 1 - first_to_speak), 800);
        assert_eq!(cluster.view(1 - restarted, restarted).failures, [Failure::Reset]);
        assert_eq!(cluster.view(restarted, 1 - restarted).failures, []);
        assert!(cluster[restarted].network.counters().drops.get(DropReason::Stale) > 0);
    }
}

#[test]
fn a_dead_peers_late_confirm_does_not_displace_its_successor() {
    // Which token is the higher follows from the seed.
    for seed in 0..16 {
        let mut cluster = Cluster::new(seed, Links::default(), 2);
        let (astray, late) = mpsc::channel();
        cluster.net.set_filter(move |packet| {
            let is_late = (packet.from, packet.payload[1]) == (address(0), CONFIRM);
            !(is_late && astray.send(packet.clone()).is_ok())
        });
        cluster.send(0, 1, Request, 10);
        cluster.run_for(SECOND / 1000);
        cluster.restart(0, 1500, &Config::default());

        cluster.send(1, 0, Request, 20);
        assert!(cluster.run_until(SECOND, |it| it[0].link.statistics().connections == 1));
        cluster.net.inject(late.try_recv().unwrap());
        cluster.send(0, 1, Request, 30);
        cluster.finish();
        assert_eq!((cluster.received(0, 1), cluster.received(1, 0)), (20, 30));
        assert_eq!(cluster.view(0, 1).failures, []);
    }
}

#[test]
fn replaying_a_whole_connection_after_its_close_delivers_nothing() {
    let mut cluster = Cluster::new(1, Links::default(), 2);
    let tape = cluster.record();
    cluster.send(0, 1, Request, 5000);
    cluster.finish();
    let old = tape.lock().unwrap().clone();
    cluster[0].close(address(1));
    cluster.settle();
    for packet in old {
        cluster.net.inject(packet);
        cluster.run_for(Duration::from_micros(50));
    }
    assert_eq!((cluster.received(1, 0), cluster[1].link.statistics().connections), (0, 1));
}

#[test]
fn a_close_lingers_until_it_is_answered_and_no_longer_than_a_moment() {
    for (is_heard, took) in [(true, 0..1), (false, 199..202)] {
        let mut cluster = connected(Links::default(), &Config::default());
        cluster.paused = if is_heard { vec![] } else { vec![1] };
        cluster[0].close(address(1));
        let (start, socket) = (cluster.net.now(), cluster[0].socket);
        assert!(cluster[0].link.is_lingering(socket));
        cluster.run_until(SECOND, |it| !it[0].link.is_lingering(socket));
        assert!(took.contains(&(cluster.net.now() - start).as_millis()));

        cluster.paused.clear();
        cluster.send(0, 1, Request, 30);
        cluster.finish();
        assert_eq!(
            (cluster.received(1, 0), &*cluster.view(1, 0).failures),
            (30, &[Failure::Closed][..])
        );
    }
}

#[test]
fn a_peer_reserves_350_bytes_and_an_idle_one_takes_none_of_a_poll() {
    let needed = |peers| {
        let mut bump = Bump::empty();
        Reliable::new(&mut bump, &Config { peers, ..Config::default() }, 1472);
        bump.needed()
    };
    // Half is for a congestion controller and two sent packets, which an idle one does not touch.
    let each = (needed(60_000) - needed(40_000)) / 20_000;
    assert!(each <= 350, "{each}");

    let mut cluster =
        Cluster::with(1, Links::default(), 2, &Config { peers: 16_384, ..Config::default() });
    (2..16_385).for_each(|other| _ = cluster[0].peer(address(other)));
    cluster.send(0, 1, Request, 100);
    cluster.finish();
    cluster.settle();
    assert!(cluster.received(1, 0) == 100 && cluster[0].link.is_idle());
}

#[test]
fn hundreds_of_peers_can_connect_at_once() {
    let config = Config { reorder_bytes: 32 << 10, ..Config::default() };
    let mut cluster = Cluster::with(1, Links::default(), 400, &config);
    for other in 1..400 {
        cluster.send(other, 0, Request, 100);
        cluster.send(0, other, Request, 100);
    }
    assert!(cluster.finish() < Duration::from_millis(5));
    assert!(
        (1..400)
            .all(|other| cluster.received(0, other) == 100 && cluster.received(other, 0) == 100)
    );
    assert_eq!(cluster[0].link.statistics().connections, 399);
}
