//! Firewalls and routes: a passing outage fails nothing, and a lasting one fails soon and by name.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use barewire::fabric::{Failure, Operation};
use barewire_hal_core::{Clock, Instant};
use barewire_net::datagram::IcmpError;
use barewire_tests::sim::net::Links;
use barewire_tests::sim::warnings;

use crate::bed::{Bed, PROTOCOLS};
use crate::rigs::{Ground, ip};

const SECOND: Duration = Duration::from_secs(1);
const ERRORS: [(IcmpError, Failure); 3] = [
    (IcmpError::Refused, Failure::NoEndpoint),
    (IcmpError::Unreachable, Failure::Unreachable),
    (IcmpError::Prohibited, Failure::Prohibited),
];

pub fn an_open_connection_outlives_two_seconds_of_errors_again_and_again() {
    let bed = Bed::simulated(1, Links { refuses: true, ..Links::default() });
    let (a, b) = bed.pair();
    a.deliver(&b, 8);
    for (error, _) in ERRORS.repeat(2) {
        bed.ground.net.reject(ip(0), ip(1), error, 2 * SECOND);
        a.deliver(&b, PROTOCOLS[2]);
    }
    bed.kill(b);
    let killed_at = bed.ground.elapsed();
    a.send(1, 1, 8);
    assert_eq!(a.next().result(), Err(Failure::NoEndpoint));
    assert!(bed.ground.elapsed() - killed_at < 5 * SECOND);
}

pub fn first_contact_outlives_a_reload_and_soon_names_a_lasting_error() {
    for (error, failure) in ERRORS {
        let bed = Bed::simulated(1, Links::default());
        let (a, b) = bed.pair();
        bed.ground.net.reject(ip(0), ip(1), error, 1000 * SECOND);
        a.send(1, 1, 8);
        assert_eq!(a.next().result(), Err(failure));
        assert!(bed.ground.elapsed() < 10 * SECOND);
        bed.ground.net.reject(ip(0), ip(1), error, Duration::from_millis(50));
        a.deliver(&b, 8);
    }
}

pub fn silence_at_first_contact_is_logged_with_the_address() {
    let bed = Bed::simulated(1, Links::default());
    let (a, b) = bed.pair();
    warnings::take();
    b.pause(true);
    a.send(1, 1, 8);
    bed.pass(10 * SECOND);
    assert!(matches!(&warnings::take()[..], [line] if line.contains(&b.address().to_string())));
    b.pause(false);
    a.done(Operation::Send);
}

pub fn an_idle_connection_keeps_its_flow_through_a_stateful_firewall() {
    let bed = Bed::simulated(1, Links::default());
    let (client, server) = bed.pair();
    // Linux forgets a flow of UDP after 30 s. Only the client can open one.
    let (last, clock) = (Arc::new(Mutex::new(Instant(0))), Arc::new(Mutex::new(Instant(0))));
    let now = clock.clone();
    bed.ground.net.set_filter(move |packet| {
        let (mut last, now) = (last.lock().unwrap(), *now.lock().unwrap());
        let passes = packet.from.ip() == ip(0) || now - *last < 30 * SECOND;
        *last = if passes { now } else { *last };
        passes
    });
    client.deliver(&server, 8);
    for _ in 0..600 {
        *clock.lock().unwrap() = bed.ground.net.now();
        bed.pass(SECOND);
    }
    server.deliver(&client, 8);
    assert!(bed.ground.net.tally().sent < 300);
}
