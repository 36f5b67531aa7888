//! MSI-X, from a NIC's queue through VFIO to a sleeping program.

use std::time::Duration;

use crate::machine::sh;
use crate::nic::Nic;

/// How many of the NIC's interrupts the kernel has passed on.
fn delivered(nic: &Nic) -> u64 {
    let line = sh(&format!("grep 'vfio-msix.*{}' /proc/interrupts", nic.address));
    line.split_whitespace().skip(1).map_while(|count| count.parse::<u64>().ok()).sum()
}

/// A sleeper also looks at its ring now and then, so answers alone would not show this.
pub fn frames_interrupt_a_sleeping_program_and_never_a_polling_one(nic: &Nic) {
    const FRAMES: u64 = 50;
    for (idle, expected) in [(" --idle sleep", FRAMES / 5..=u64::MAX), ("", 0..=0)] {
        let echo = nic.serve(nic.echo(idle));
        let before = delivered(nic);
        for _ in 0..FRAMES {
            std::thread::sleep(Duration::from_millis(20));
            nic.check_udp([64]);
        }
        let count = delivered(nic) - before;
        assert!(expected.contains(&count), "{count} interrupts for {FRAMES} frames with {idle:?}");
        echo.stop();
    }
}
