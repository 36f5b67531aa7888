//! Virtual functions, under Linux's driver for their physical function.

use std::time::Duration;

use barewire_hal_core::PciAddress;
use barewire_tests::program::Program;
use serde_json::Value;

use crate::machine::{Afterwards, sh, wait_until};
use crate::nic::Nic;

const CHOSEN: &str = "02:00:00:c0:ff:ee";
const ASSIGNED: &str = "02:00:00:0a:55:16";

/// The first function, and the command that sets things on its physical function.
fn first(functions: &[PciAddress]) -> (Nic, String) {
    let nic = Nic::all().into_iter().find(|nic| nic.address == functions[0]).unwrap();
    let set = format!("/usr/bin/ip link set pf-{}", nic.name);
    (nic, set)
}

/// The address with which the NIC answered Linux's last ARP request.
fn assert_answers_as(nic: &Nic, mac: &str) {
    let neighbour = sh(&format!("/usr/bin/ip neighbour show {}", nic.ip()));
    assert!(neighbour.contains(mac), "{neighbour}");
}

pub fn a_virtual_function_recovers_each_time_its_card_is_reset(functions: &[PciAddress]) {
    let (nic, set) = first(functions);
    let _restore = Afterwards(format!("{set} up"));
    for idle in ["", " --idle sleep"] {
        let echo = nic.serve(nic.echo(&format!(",mac={CHOSEN}{idle}")));
        for lingers in [true, false] {
            sh(&format!("{set} down"));
            if lingers {
                assert!(!nic.answers_within(Duration::from_millis(500)));
            }
            sh(&format!("{set} up"));
            nic.wait_for_answer();
            assert_answers_as(&nic, CHOSEN);
            // Enough to wrap both rings.
            nic.check_udp(0..600);
        }
        echo.stop();
    }
}

pub fn a_physical_function_that_is_down_is_named(functions: &[PciAddress]) {
    let (nic, set) = first(functions);
    let restore = Afterwards(format!("{set} up"));
    sh(&format!("{set} down"));
    nic.echo("").fails_with(&["physical function", "must be up"]);
    drop(restore);
    nic.serve(nic.echo("")).stop();
}

pub fn the_hosts_address_for_a_virtual_function_stands(functions: &[PciAddress]) {
    let (nic, set) = first(functions);
    let _restore = Afterwards(format!("{set} vf 0 trust off; {set} vf 0 mac 00:00:00:00:00:00"));
    sh(&format!("{set} vf 0 mac {ASSIGNED}"));
    nic.echo(&format!(",mac={CHOSEN}")).fails_with(&["refused the MAC address", "trust"]);

    // A trusted function may change it, and puts it back on closing.
    sh(&format!("{set} vf 0 trust on"));
    for (keys, mac) in [(format!(",mac={CHOSEN}"), CHOSEN), (String::new(), ASSIGNED)] {
        let echo = nic.serve(nic.echo(&keys));
        assert_answers_as(&nic, mac);
        echo.stop();
    }
}

pub fn two_virtual_functions_reach_each_other_inside_the_card(functions: &[PciAddress]) {
    let (server, _) = first(functions);
    let client = Nic { address: functions[1], ..server.clone() };
    let carrier = format!("cat /sys/class/net/pf-{}/carrier", server.name);
    wait_until("the card has its link", || sh(&carrier) == "1");
    let listener = Program::new(&format!("perf --port {} --listen 5000", server.port())).start();
    let test = "--op dgram --test lat --size 1400 --count 200 --verify --json";
    let run = format!("perf --port {} --connect {}:5000 {test}", client.port(), server.ip());
    let result: Value = serde_json::from_str(&Program::new(&run).succeeds()).unwrap();
    assert_eq!(result["verified"], true, "{result}");
    listener.succeeds();
}
