//! Opening and closing, and what a port refuses.

use barewire::{Arena, ArenaPlan, Burst, Capability, DropReason, ErrorKind, Fault};

use crate::bed::Rig;

pub fn a_pool_smaller_than_the_rings_is_refused_with_the_minimum(rig: &dyn Rig) {
    let spec = rig.spec("ring=128");
    let arena_of = |frames| ArenaPlan::new().port(&spec).frames(frames).build().unwrap();
    let (small, enough) = (arena_of(511), arena_of(512));
    let error = rig.open(&spec, &small).map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted);
    assert!(
        error.to_string().contains("511 frames") && error.to_string().contains("minimum of 512"),
        "{error}"
    );
    assert_eq!(small.free_frames(), 511);
    rig.open(&spec, &enough).unwrap();
}

pub fn a_missing_capability_is_named(rig: &dyn Rig) {
    rig.run("", |bed| {
        let (has, lacks): (Vec<_>, Vec<_>) =
            Capability::ALL.iter().partition(|&&it| bed.port.info().has(it));
        bed.port.require(&has).unwrap();
        let error = bed.port.require(Capability::ALL).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().ends_with(&format!("lacks {}", lacks[0])), "{error}");
    });
}

pub fn a_port_opens_again_and_again_on_one_arena(rig: &dyn Rig) {
    let spec = rig.spec("ring=64");
    let arena = Arena::for_port(&spec).unwrap();
    for _ in 0..4 {
        let opened = rig.open(&spec, &arena).unwrap();
        assert!(arena.free_frames() <= arena.frames() - 32);
        drop(opened);
        assert_eq!(arena.free_frames(), arena.frames());
    }
}

pub fn a_queue_is_out_once_and_outlives_its_port(rig: &dyn Rig) {
    let spec = rig.spec("");
    let arena = Arena::for_port(&spec).unwrap();
    let (port, _far) = rig.open(&spec, &arena).unwrap();
    let first = port.queue(0).unwrap();
    assert_eq!(port.queue(0).unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(port.queue(1).unwrap_err().kind(), ErrorKind::Invalid);
    drop(first);

    let mut queue = port.queue(0).unwrap();
    drop(port);
    assert!(arena.free_frames() < arena.frames());
    std::thread::scope(|scope| {
        scope.spawn(move || queue.receive(&mut Burst::new()).unwrap());
    });
    assert_eq!(arena.free_frames(), arena.frames());
}

pub fn a_frame_from_another_arena_is_refused_and_kept(rig: &dyn Rig) {
    let (spec, other_spec) = (rig.spec(""), "mock:virtio,ring=16".parse().unwrap());
    let (arena, other_arena) =
        (Arena::for_port(&spec).unwrap(), Arena::for_port(&other_spec).unwrap());
    {
        let (port, _far) = rig.open(&spec, &arena).unwrap();
        let mut queue = port.queue(0).unwrap();
        let mut other = barewire::Port::open(&other_spec, &other_arena).unwrap().queue(0).unwrap();
        let mut burst = Burst::new();
        burst.push(queue.allocate(60).unwrap()).unwrap();
        burst.push(other.allocate(60).unwrap()).unwrap();
        assert_eq!((queue.send(&mut burst), burst.len()), (Err(Fault::ForeignFrame), 2));
        queue.free_burst(&mut burst);
        assert_eq!(queue.send(&mut burst), Ok(0));
    }
    assert_eq!(
        (arena.free_frames(), other_arena.free_frames()),
        (arena.frames(), other_arena.frames())
    );
}

pub fn frames_of_impossible_lengths_are_dropped_and_counted(rig: &dyn Rig) {
    rig.run("", |bed| {
        let before = *bed.queue().counters();
        let mut burst = Burst::new();
        for len in [0, 13, 60, 1514, 1515, 2000] {
            burst.push(bed.frame(&bed.outbound(0, len))).unwrap();
        }
        assert_eq!((bed.queue().send(&mut burst), burst.len()), (Ok(2), 0));
        let after = bed.queue().counters();
        assert_eq!(
            [DropReason::TxRunt, DropReason::TxOversize].map(|reason| after.drops.get(reason)),
            [2, 2]
        );
        assert_eq!(
            (after.tx_packets - before.tx_packets, after.tx_bytes - before.tx_bytes),
            (2, 1574)
        );
    });
}
