//! Processes, cables and cards that go away.

use std::time::Duration;

use barewire_tests::program::Program;
use rustix::process::Signal;
use serde_json::json;

use crate::machine::{Afterwards, iommu_faults, linked, qemu, sh, sysfs, wait_until};
use crate::nic::Nic;

pub fn a_killed_process_leaves_nothing_and_the_next_starts_at_once(nic: &Nic) {
    let files = || sh("find /dev /run /tmp | sort");
    let before = files();
    let killed = nic.serve(nic.echo(""));
    killed.signal(Signal::KILL);
    let next = nic.serve(nic.echo(""));
    nic.check_udp([0, 1472]);
    drop((killed, next));
    // A NIC that was left running would write this frame to memory that is gone.
    assert!(!nic.answers_within(Duration::from_millis(200)));
    assert_eq!((files(), iommu_faults()), (before, vec![]));
}

pub fn a_forced_unbind_makes_the_program_let_go(nic: &Nic) {
    let _restore = Afterwards(format!("barewire bind {} >/dev/null", nic.address));
    let echo = nic.serve(nic.echo(""));
    Program::new(&format!("unbind --force {}", nic.address)).succeeds();
    echo.fails_with(&["the host asked for the device back"]);
    assert_ne!(linked(nic.address, "driver"), "vfio-pci");
}

pub fn traffic_resumes_when_the_link_returns(nic: &Nic) {
    let echo = nic.serve(nic.echo(""));
    nic.set_cable(false);
    let answered = nic.answers_within(Duration::from_millis(500));
    nic.set_cable(true);
    assert!(!answered);
    nic.wait_for_answer();
    nic.check_udp(0..100);
    echo.stop();
}

pub fn a_removed_nic_is_released_with_an_error(nic: &Nic) {
    let echo = nic.serve(nic.echo(""));
    qemu("device_del", json!({ "id": nic.name }));
    echo.fails_with(&["the host asked for the device back"]);
    wait_until("the function is gone", || !sysfs(nic.address).exists());
    nic.echo("").fails_with(&["no PCI function"]);
}
