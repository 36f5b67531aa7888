//! Peers that pause, die and restart.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use barewire::DropReason;
use barewire::fabric::{
    Access, Atomic, AtomicOp, Buffer, ConnectionEventKind, EndpointOptions, Failure, Operation,
    WorkerPlan,
};
use barewire::mock::{Fault, Model, VirtioOptions};
use barewire_tests::sim::net::Links;

use crate::bed::{Bed, PROTOCOLS};
use crate::connections::{assert_no_events, connect, connected, establish, expect};
use crate::host::{Host, buffer};
use crate::rigs::{Ground, Mock};

const LIMIT: Duration = Duration::from_secs(2);

pub fn a_peer_that_stops_polling_for_two_minutes_slows_nobody_and_resumes() {
    let bed = Bed::simulated(1, Links::default());
    let ((mut a, b), c) = (bed.pair(), bed.host(&WorkerPlan::new()));
    let (to_b, to_c) = (a.peer, a.meet(&c));
    let time_to_c = |a: &mut Host| {
        let start = bed.ground.elapsed();
        a.peer = to_c;
        a.deliver(&c, 4 << 20);
        bed.ground.elapsed() - start
    };
    let [_, alone] = [(); 2].map(|()| time_to_c(&mut a));
    a.peer = to_b;
    b.receive(1, 4 << 20);
    a.send(1, 1, 4 << 20);
    bed.pass(alone / 2);
    b.pause(true);
    // What is in the transmit ring for it already has to leave.
    bed.pass(alone / 4);
    for _ in 0..2 {
        let beside = time_to_c(&mut a);
        assert!(beside < alone.mul_f64(1.1), "{beside:?}, and {alone:?} before");
        bed.pass(Duration::from_secs(60));
    }
    b.pause(false);
    b.expect(1, 4 << 20);
    a.done(Operation::Send);
}

pub fn when_a_peer_is_killed_in_any_state_each_operation_ends_once_and_others_carry_on() {
    let mut failures = Vec::new();
    for (refuses, moment) in
        [false, true].into_iter().flat_map(|it| (0..60).map(move |at| (it, at)))
    {
        let bed = Bed::simulated(moment, Links { refuses, ..Links::default() });
        let plan = WorkerPlan::small().stored_messages(1).silence_limit(LIMIT);
        let ((mut a, b), c, len) = (bed.pair_with(&plan), bed.host(&plan), 20_000);
        let (_, remote) = b.window(vec![0; len], Access::ReadWrite);
        b.deliver(&a, 1);
        // The second and third have no receives, so one is stored and the other held.
        (0..3).for_each(|tag| a.send(tag, tag as usize, len));
        (0..3).for_each(|tag| b.send(tag, 0, len));
        b.receive(0, len);
        let (mut worker, add) = (a.worker(), Atomic::new(AtomicOp::Sum, &[1u8]));
        worker.write(a.peer, buffer(0, len), remote).context(3).post().unwrap();
        worker.read(a.peer, Buffer::zeroed(len), remote).context(4).post().unwrap();
        worker.fetch_atomic(a.peer, add, Buffer::zeroed(1), remote).context(5).post().unwrap();
        worker.inject(a.peer, b"behind a fence").fence().context(6).post().unwrap();
        worker.flush(a.peer).context(7).post().unwrap();
        for (tag, context) in [(0, 8), (9, 9)] {
            let receive = worker.receive(a.endpoint, Buffer::zeroed(len)).from(a.peer);
            receive.tag(tag).context(context).post().unwrap();
        }
        drop(worker);
        bed.pass(Duration::from_micros(5 * moment));
        bed.kill(b);

        let killed_at = bed.ground.elapsed();
        let mut ended = [(); 10].map(|()| a.next());
        assert!(bed.ground.elapsed() - killed_at < 2 * LIMIT);
        ended.sort_by_key(|it| it.context());
        assert!(ended.iter().map(|it| it.context()).eq(0..10));
        let why = if refuses { Failure::NoEndpoint } else { Failure::Silent };
        assert!(ended.iter().all(|it| it.result().err().is_none_or(|it| it == why)));
        failures.push(ended.iter().filter(|it| it.result().is_err()).count());
        a.assert_whole();
        a.peer = a.meet(&c);
        a.deliver(&c, len);
    }
    assert_eq!((failures.iter().min(), failures.iter().max()), (Some(&5), Some(&10)));
}

pub fn a_peer_that_restarts_gets_nothing_old_and_its_old_packets_do_nothing() {
    let (bed, tape) = (Bed::simulated(1, Links::default()), Arc::new(Mutex::new(Vec::new())));
    let recorder = tape.clone();
    bed.ground.net.set_filter(move |packet| {
        recorder.lock().unwrap().push(packet.clone());
        true
    });
    let mut a = bed.host(&WorkerPlan::new());
    let start = |a: &mut Host| {
        let mut b = bed.host(&WorkerPlan::new());
        b.endpoint = b.open(|queue| EndpointOptions::reliable(queue).service(7000));
        a.pair(&mut b);
        b
    };
    let b = start(&mut a);
    a.deliver(&b, 8);
    b.deliver(&a, 8);
    a.send(1, 1, PROTOCOLS[2]);
    bed.rest();
    b.pause(true);
    a.send(1, 2, 8);
    bed.kill(b);
    let (b, old) = (start(&mut a), tape.lock().unwrap().clone());
    assert_eq!([a.next().result(), a.next().result()], [Err(Failure::Reset); 2]);

    for _ in 0..2 {
        old.iter().for_each(|packet| bed.ground.net.inject(packet.clone()));
        bed.rest();
        [&a, &b].iter().for_each(|it| it.assert_whole());
        a.deliver(&b, 8);
        b.deliver(&a, 8);
    }
    assert!([&a, &b].iter().all(|it| it.worker().port_counters().drops.get(DropReason::Stale) > 0));
    assert_eq!((a.statistics().connections, b.statistics().connections), (2, 1));
}

pub fn a_connection_to_a_peer_that_dies_or_never_was_ends_with_one_event() {
    let bed = Bed::simulated(1, Links { refuses: true, ..Links::default() });
    let (mut client, mut server) = (connected(&bed, 0), connected(&bed, 1));
    let address = server.address();
    establish(&mut client, &mut server);
    bed.kill(server);
    expect(&client, ConnectionEventKind::Failed(Failure::NoEndpoint), b"");
    client.worker().connect(client.endpoint, address, b"").unwrap();
    expect(&client, ConnectionEventKind::Failed(Failure::NoEndpoint), b"");

    // A request whose client has died leaves the backlog.
    let mut server = connected(&bed, 1);
    connect(&mut client, &server, b"");
    expect(&server, ConnectionEventKind::Requested, b"");
    bed.kill(client);
    expect(&server, ConnectionEventKind::Failed(Failure::NoEndpoint), b"");
    assert_no_events(&bed, &[&server]);
    establish(&mut connected(&bed, 0), &mut server);
}

pub fn a_peer_that_ignores_arp_fails_alone_and_works_once_it_answers() {
    let bed = Bed::new(Box::new(Mock::new(Model::Virtio(VirtioOptions::new()))));
    let plan = WorkerPlan::small().silence_limit(Duration::from_millis(200));
    let [mut a, deaf, c] = [(); 3].map(|()| bed.host(&plan));
    deaf.pause(true);
    a.peer = a.meet(&deaf);
    a.worker().inject(a.peer, b"lost").post().unwrap();
    a.peer = a.meet(&c);
    a.deliver(&c, 8);
    assert_eq!(a.next().result(), Err(Failure::NoArpReply));
    deaf.pause(false);
    a.peer = a.meet(&deaf);
    a.deliver(&deaf, 8);
}

pub fn when_the_device_goes_each_operation_fails_once() {
    let bed = Bed::new(Box::new(Mock::new(Model::Igb)));
    let (a, b) = bed.pair();
    a.deliver(&b, 8);
    a.receive(1, 8);
    bed.ground.nics.borrow()[0].inject(Fault::Gone);
    a.send(1, 2, PROTOCOLS[2]);
    let mut ended = [a.next(), a.next()].map(|it| (it.context(), it.result()));
    ended.sort_by_key(|it| it.0);
    assert_eq!(ended, [1, 2].map(|context| (context, Err(Failure::Device))));
    assert_eq!(a.worker().inject(a.peer, b"").post().unwrap_err().failure(), Failure::Device);
    assert!(a.pop().is_none());
}
