use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use barewire_hal_core::{Iova, PciFunction};
use barewire_hal_mock::VirtioFeature::{InOrder, Packed};
use barewire_hal_mock::{Fault, Impairments, Lab, Model, Nic, VirtioOptions};

use crate::bench::{Bench, MEMORY, assert_caught, frame};
use crate::virtio_driver::{Driver, RECEIVE, STATUS, TRANSMIT, tapped};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// How many times `work` allocates.
pub fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

fn virtio(lab: &Lab) -> Nic {
    lab.add(Model::Virtio(VirtioOptions::new()))
}

#[test]
fn traffic_past_the_wrap_of_the_indices_allocates_nothing() {
    for features in [&[][..], &[Packed, InOrder]] {
        let lab = Lab::new();
        let (a, b, switch) = (virtio(&lab), virtio(&lab), lab.switch());
        switch.connect(&a).impair(Impairments::seeded(1).reordering(0.5).corruption(0.5));
        switch.connect(&b);
        let (mut from, mut to) = (Driver::start(&a, features), Driver::start(&b, features));
        let sent = frame([0xff; 6], 0, 14);
        let count = allocations(|| {
            for _ in 0..66_000 {
                from.send([0; 12], &sent);
                to.give_buffers(RECEIVE, 1, 2048);
                assert!(from.used(TRANSMIT).is_some() && to.used(RECEIVE).is_some());
            }
        });
        assert_eq!(count, 0);
    }
}

#[test]
fn io_addresses_differ_between_nics_and_are_never_reused() {
    let lab = Lab::new();
    let (a, b) = (virtio(&lab), virtio(&lab));
    let mut addresses = [&a, &a, &b].map(|nic| Bench::open(nic).iova);
    addresses.sort();
    assert!(addresses[0] > u32::MAX.into());
    assert!(addresses.windows(2).all(|pair| pair[1] - pair[0] > MEMORY as u64));
    assert_ne!(a.mac(), b.mac());
    assert_ne!(a.function().address(), b.function().address());
}

#[test]
fn dropping_the_function_cleans_up_and_notes_what_the_driver_left() {
    let nic = virtio(&Lab::new());
    let driver = Driver::start(&nic, &[]);
    let seen = nic.observe();
    assert!(seen.open && seen.running && seen.bus_master && seen.live_maps == 1);
    assert_caught("open already", || drop(nic.function()));
    drop(driver);
    let seen = nic.observe();
    assert!(!seen.open && !seen.running && !seen.bus_master && seen.live_maps == 0);
    assert_eq!(seen.unclean_closes, 1);

    let driver = Driver::start(&nic, &[]);
    driver.set(STATUS, 0u8);
    driver.bench.settle();
    driver.bench.function.set_bus_master(false);
    driver.bench.function.unmap(Iova(driver.bench.iova), MEMORY);
    drop(driver);
    assert_eq!(nic.observe().unclean_closes, 1);
}

#[test]
fn a_second_violation_while_unwinding_does_not_abort() {
    struct Clumsy(Driver);
    impl Drop for Clumsy {
        fn drop(&mut self) {
            self.0.set(STATUS, 0u32);
        }
    }
    let lab = Lab::new();
    assert_caught("at 0000:02:00.0: unmap of 1 bytes", || {
        let _clumsy = Clumsy(Driver::greet(&virtio(&lab)));
        let bench = Bench::open(&virtio(&lab));
        bench.function.unmap(Iova(bench.iova), 1);
    });
    assert!(Driver::start(&virtio(&lab), &[]).bench.nic.observe().running);
}

#[test]
fn a_device_goes_when_its_fault_says() {
    let (driver, _tap) = tapped(VirtioOptions::new(), &[]);
    let (nic, common) = (&driver.bench.nic, driver.structure(1));
    nic.inject(Fault::GoneAfter(2));
    assert_eq!([(); 4].map(|()| common.read::<u8>(STATUS)), [15, 15, 0xff, 0xff]);
    assert_eq!(driver.bench.function.ids().vendor, 0xffff);
    nic.heal();
    nic.inject(Fault::GoneDuringReset);
    assert_eq!(common.read::<u8>(STATUS), 15);
    common.write(STATUS, 0u8);
    assert_eq!(common.read::<u8>(STATUS), 0xff);
}

#[test]
fn a_device_whose_reset_hangs_works_on_until_bus_mastering_goes() {
    let (mut driver, tap) = tapped(VirtioOptions::new(), &[]);
    driver.give_buffers(RECEIVE, 2, 2048);
    driver.bench.nic.inject(Fault::ResetHangs);
    driver.set(STATUS, 0u8);
    driver.bench.nic.lab().advance(Duration::from_secs(3600));
    assert_eq!(driver.structure(1).read::<u8>(STATUS), 15);
    for master in [true, false] {
        driver.bench.function.set_bus_master(master);
        tap.send(&frame([0xff; 6], 0, 60));
        assert_eq!(driver.receive(RECEIVE).is_some(), master);
    }
}

#[test]
fn the_chosen_map_or_bar_fails_once() {
    let nic = virtio(&Lab::new());
    let bench = Bench::open(&nic);
    nic.inject(Fault::MapFailsAfter(1));
    nic.inject(Fault::BarFailsAfter(2));
    // SAFETY: the bench's memory outlives its function.
    let maps = [(); 3].map(|()| unsafe { bench.function.map(&bench.region) }.is_ok());
    assert_eq!((maps, nic.observe().live_maps), ([true, false, true], 3));
    assert_eq!([(); 4].map(|()| bench.function.bar(4).is_ok()), [true, true, false, true]);
    assert!(!bench.function.release_requested());
    nic.inject(Fault::ReleaseRequested);
    assert!(bench.function.release_requested());
}

#[test]
fn capabilities_can_loop_or_point_outside() {
    let driver = Driver::greet(&virtio(&Lab::new()));
    assert_eq!(driver.bench.function.capabilities().count(), 6);
    driver.bench.nic.inject(Fault::CapabilityLoop);
    assert!(driver.bench.function.capabilities().count() > 12 && driver.find(1).is_some());
    driver.bench.nic.inject(Fault::CapabilityOutside);
    assert!(driver.find(1).is_none());
}

#[test]
fn a_wait_sleeps_until_its_time_out_or_another_threads_frame() {
    let (mut driver, tap) = tapped(VirtioOptions::new(), &[]);
    assert!(driver.bench.function.enable_interrupts(1));
    driver.give_buffers(RECEIVE, 1, 2048);
    let (lab, timeout) = (driver.bench.nic.lab(), Duration::from_millis(20));
    let interrupt = driver.bench.function.interrupt(0).unwrap();
    let (before, started) = (lab.elapsed(), Instant::now());
    interrupt.wait(timeout);
    assert_eq!(lab.elapsed() - before, timeout);
    assert!(started.elapsed() >= timeout);
    thread::scope(|scope| {
        scope.spawn(|| tap.send(&frame([0xff; 6], 0, 60)));
        while driver.bench.nic.observe().interrupts == 0 {
            interrupt.wait(Duration::MAX);
        }
    });
    assert!(lab.elapsed() - before < 2 * timeout);
    assert!(driver.used(RECEIVE).is_some());
}
