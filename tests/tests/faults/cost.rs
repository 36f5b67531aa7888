//! Doorbells, register reads and interrupts.

use std::time::Duration;

use barewire::Burst;
use barewire::mock::{Model, VirtioOptions};

use crate::{Bench, on_every_model};

#[test]
fn a_burst_costs_at_most_one_doorbell_a_ring_and_no_register_read() {
    on_every_model("", |bench| {
        let (_port, mut queue) = bench.start();
        let (start, mut burst) = (bench.nic.observe(), Burst::new());
        let doorbells = || bench.nic.observe().doorbells;
        for _ in 0..100 {
            bench.offer(32);
            while burst.room() > 0 {
                let before = doorbells();
                queue.receive(&mut burst).unwrap();
                assert!(doorbells() - before <= 1);
            }
            let before = doorbells();
            assert_eq!(queue.send(&mut burst), Ok(32));
            assert!(doorbells() - before <= 1);
            while bench.tap.receive().is_some() {}
        }
        let end = bench.nic.observe();
        assert!(end.doorbells - start.doorbells <= 200);
        assert_eq!(end.register_writes - start.register_writes, end.doorbells - start.doorbells);
        assert_eq!((end.register_reads, end.interrupts), (start.register_reads, start.interrupts));
    });
}

#[test]
fn a_polling_device_gets_no_doorbells() {
    for keys in ["packed=on", "packed=off,event-index=off"] {
        let bench = Bench::new(Model::Virtio(VirtioOptions::new().polling(true)), keys);
        let (_port, mut queue) = bench.start();
        let before = bench.nic.observe().register_writes;
        assert_eq!(bench.bounce(&mut queue, 3000), Ok(3000));
        assert_eq!(bench.nic.observe().register_writes, before);
    }
}

#[test]
fn a_sleeper_is_woken_at_once_however_the_frame_races_with_arming() {
    on_every_model("", |bench| {
        let (_port, mut queue) = bench.start();
        let (lab, mut burst) = (bench.nic.lab(), Burst::new());
        for head_start in 0..40 {
            bench.offer(1);
            lab.advance(Duration::from_micros(head_start % 20));
            let start = lab.elapsed();
            while burst.pop().is_none() {
                queue.wait(Duration::from_secs(1)).unwrap();
                queue.receive(&mut burst).unwrap();
            }
            // Virtual time. A lost wake-up would cost a whole slice of sleep.
            assert!(lab.elapsed() - start < Duration::from_millis(5));
        }
        assert!(bench.nic.observe().interrupts > 0);
    });
}
