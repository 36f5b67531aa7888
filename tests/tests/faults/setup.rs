//! Set-up that fails at each step.

use std::time::Duration;

use barewire::mock::{Fault as Injected, Model, VirtioFeature, VirtioOptions};
use barewire::{Capability, ErrorKind};

use crate::{Bench, on_every_model, on_every_virtio};

/// Checks that `injected` fails the open in bounded time with `words`, and that a retry works.
pub fn fails_cleanly(bench: &Bench, injected: Injected, words: &str) {
    bench.nic.inject(injected);
    let start = bench.nic.lab().elapsed();
    let error = bench.open().expect_err(&format!("{injected:?} went unnoticed"));
    assert!(error.to_string().contains(words), "{injected:?}: {error}");
    assert!(bench.nic.lab().elapsed() - start < Duration::from_secs(10));
    bench.nic.heal();
    bench.assert_nothing_is_left();
    assert_eq!(bench.bounce(&mut bench.start().1, 10), Ok(10));
}

#[test]
fn a_failed_step_leaves_nothing_and_a_retry_works() {
    on_every_model("", |bench| {
        fails_cleanly(bench, Injected::MapFailsAfter(0), "");
        fails_cleanly(bench, Injected::BarFailsAfter(0), "");
        fails_cleanly(bench, Injected::ResetHangs, "timed out");
        fails_cleanly(bench, Injected::Gone, "device gone");
        fails_cleanly(bench, Injected::GoneDuringReset, "device gone");
    });
    on_every_virtio("", |bench| {
        fails_cleanly(bench, Injected::FeaturesRefused, "refused the features");
        fails_cleanly(bench, Injected::ControlSilent, "timed out while setting");
        fails_cleanly(bench, Injected::ControlRefuses, "refused setting");
        fails_cleanly(bench, Injected::CapabilityOutside, "outside their BAR");
    });
}

#[test]
fn a_device_that_leaves_at_any_register_access_is_gone() {
    on_every_model("ring=32", |bench| {
        let port = bench.open().unwrap();
        let seen = bench.nic.observe();
        drop(port);
        let accesses = (seen.register_reads + seen.register_writes) as u32;
        // Polling loops make the count vary a little, so stop short of it.
        for before in (0..accesses * 9 / 10).step_by(1 + accesses as usize / 200) {
            fails_cleanly(bench, Injected::GoneAfter(before), "device gone");
        }
    });
}

#[test]
fn a_list_of_capabilities_that_loops_does_no_harm() {
    on_every_model("", |bench| {
        bench.nic.inject(Injected::CapabilityLoop);
        assert_eq!(bench.bounce(&mut bench.start().1, 10), Ok(10));
    });
}

#[test]
fn what_a_virtio_device_lacks_is_named() {
    let without = |feature| VirtioOptions::new().offer(feature, false);
    for (options, keys, words) in [
        (without(VirtioFeature::Packed), "packed=on", "lacks packed rings"),
        (without(VirtioFeature::MergeableBuffers), "mergeable=on", "lacks mergeable buffers"),
        (without(VirtioFeature::Checksum), "checksum=on", "lacks transmit checksum offload"),
        (without(VirtioFeature::MultiQueue), "queues=2", "lacks multiple queues"),
        (without(VirtioFeature::AccessPlatform), "", "iommu_platform=on"),
        (without(VirtioFeature::Version1), "", "disable-legacy=on"),
        (VirtioOptions::new().mtu(67), "", "the device's MTU is below 68"),
        (
            VirtioOptions::new().queue_pairs(2),
            "queues=3",
            "queues=3 is more than the port's limit of 2",
        ),
        (
            VirtioOptions::new().ring_size(256),
            "ring=512",
            "ring=512 is more than the port's limit of 256",
        ),
        (
            VirtioOptions::new().mtu(1500),
            "mtu=9000",
            "mtu=9000 is more than the port's limit of 1500",
        ),
    ] {
        let bench = Bench::new(Model::Virtio(options), keys);
        let error = bench.open().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        bench.assert_nothing_is_left();
    }
}

#[test]
fn an_address_that_changes_while_it_is_read_is_not_half_of_each() {
    on_every_virtio("", |bench| {
        let [first, rest @ ..] = bench.nic.mac();
        bench.nic.inject(Injected::MacChanges);
        let [new_first, new_rest @ ..] = bench.open().unwrap().info().mac.octets();
        assert_eq!((new_first, new_rest), (first, rest.map(|it| !it)));
    });
}

#[test]
fn a_bare_virtio_device_works_within_its_limits() {
    use VirtioFeature::*;
    let optional =
        [Mac, Status, ControlQueue, ControlReceive, ControlVlan, ControlMac, MultiQueue, Rss];
    let options =
        optional.iter().fold(VirtioOptions::new(), |options, &it| options.offer(it, false));
    let bench = Bench::new(Model::Virtio(options.ring_size(8).mtu(1400)), "");
    let (mut port, mut queue) = bench.start();
    assert_eq!((port.info().ring, port.info().mtu), (8, 1400));
    assert!(port.info().mac.is_unicast() && !port.info().has(Capability::LinkState));
    assert_eq!(port.set_promiscuous(true).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(bench.bounce(&mut queue, 100), Ok(100));
}

#[test]
fn control_commands_come_in_the_three_descriptors_that_cloud_hypervisor_needs() {
    on_every_virtio("queues=2", |bench| {
        bench.nic.inject(Injected::ControlNeedsThreeDescriptors);
        let (mut port, mut queue) = bench.start();
        // Enough commands to go round their ring several times, and to lie across its end.
        (0..21).for_each(|round| port.set_promiscuous(round % 2 == 1).unwrap());
        assert_eq!(bench.bounce(&mut queue, 10), Ok(10));
    });
}
