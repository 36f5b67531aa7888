//! Peers that come, go and are refused.

use std::time::Duration;

use barewire::fabric::{Access, Buffer, EndpointOptions, Failure, Operation, WorkerPlan};

use crate::bed::{Bed, PROTOCOLS};

pub fn a_peer_with_another_job_key_is_refused_and_one_with_ours_is_not(bed: &Bed) {
    let (member, b) = bed.pair_with(&WorkerPlan::new().job_key(b"the key of this job"));
    for plan in [WorkerPlan::new().job_key(b"the key of another"), WorkerPlan::new()] {
        let (region, remote) = b.window(vec![7; 4], Access::ReadWrite);
        let mut outsider = bed.host(&plan);
        outsider.peer = outsider.meet(&b);
        outsider.send(1, 1, 4);
        outsider.worker().inject_write(outsider.peer, b"evil", remote).post().unwrap();
        outsider.worker().read(outsider.peer, Buffer::zeroed(4), remote).post().unwrap();
        for _ in 0..3 {
            let done = outsider.next();
            assert_eq!(done.result(), Err(Failure::JobKey));
            assert!(done.into_buffer().is_none_or(|it| *it != [7; 4]));
        }
        assert_eq!((b.contents(region), b.statistics().stored_messages), (vec![7; 4], 0));
    }
    member.deliver(&b, 8);
}

pub fn when_a_peer_closes_each_operation_that_waits_for_it_fails_once(bed: &Bed) {
    let (a, b) = bed.pair();
    b.send(1, 1, 8);
    b.done(Operation::Send);
    b.send(2, 2, PROTOCOLS[2]);
    a.send(3, 3, PROTOCOLS[2]);
    a.worker().inject(a.peer, b"behind").fence().context(4).post().unwrap();
    a.worker().receive(a.endpoint, Buffer::zeroed(8)).from(a.peer).context(5).post().unwrap();
    bed.until(|| (a.statistics().stored_messages, b.statistics().stored_messages) == (2, 1));
    b.worker().close(b.endpoint, Duration::ZERO).unwrap();

    let mut ended = [(); 3].map(|()| a.next()).map(|it| (it.context(), it.result()));
    ended.sort_by_key(|it| it.0);
    assert_eq!(ended, [3, 4, 5].map(|context| (context, Err(Failure::Closed))));
    // What had come in full stays, since its sender was told that it had.
    a.receive(1, 8);
    a.expect(1, 8);
    a.assert_whole();
}

pub fn a_peer_that_is_removed_can_be_inserted_again(bed: &Bed) {
    let (mut a, b) = bed.pair();
    a.send(1, 1, PROTOCOLS[2]);
    bed.until(|| b.statistics().stored_messages == 1);
    a.worker().remove(a.peer).unwrap();
    assert_eq!(a.next().result(), Err(Failure::Cancelled));
    assert_eq!(a.worker().inject(a.peer, b"").post().unwrap_err().failure(), Failure::Stale);
    b.assert_whole();
    a.peer = a.meet(&b);
    a.deliver(&b, PROTOCOLS[2]);
    b.deliver(&a, 8);
}

pub fn strangers_that_have_gone_make_way_for_new_ones(bed: &Bed) {
    let (server, mut client) =
        (bed.host(&WorkerPlan::new().peers(4)), bed.host(&WorkerPlan::new()));
    for _ in 0..20 {
        client.endpoint = client.open(|queue| EndpointOptions::reliable(queue));
        client.peer = client.meet(&server);
        client.deliver(&server, 8);
        client.worker().close(client.endpoint, Duration::ZERO).unwrap();
        bed.until(|| server.statistics().peers < 4);
    }
}

pub fn a_full_table_of_peers_refuses_a_stranger(bed: &Bed) {
    let (a, b) = bed.pair_with(&WorkerPlan::new().peers(1));
    let mut stranger = bed.host(&WorkerPlan::new());
    stranger.peer = stranger.meet(&b);
    stranger.send(1, 1, 8);
    assert_eq!(stranger.next().result(), Err(Failure::NotAdmitted));
    a.deliver(&b, 8);
}

pub fn a_peer_that_does_not_poll_holds_up_nobody_else(bed: &Bed) {
    let ((mut a, b), c) = (bed.pair(), bed.host(&WorkerPlan::new()));
    a.deliver(&b, 1);
    b.receive(1, 1 << 20);
    b.pause(true);
    a.send(1, 1, 1 << 20);
    a.peer = a.meet(&c);
    PROTOCOLS.into_iter().for_each(|len| a.deliver(&c, len));
    b.pause(false);
    b.expect(1, 1 << 20);
    a.done(Operation::Send);
}
