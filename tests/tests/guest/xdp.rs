//! `xdp:` ports on Linux's own drivers, which restart, refuse and aggregate as a veth does not.

use barewire::{Arena, ArenaPlan, Burst, Port, PortSpec, Queue};
use barewire_hal_core::PciAddress;
use barewire_tests::frames;
use barewire_tests::program::Program;

use crate::machine::{Afterwards, sh, statistic, sysfs, virtio_interface, wait_until};
use crate::nic::Nic;

/// Gives the NIC to Linux until the guard is dropped, and names its interface, which has a link.
fn with_linux(nic: &Nic) -> (String, Afterwards) {
    sh(&format!("barewire unbind {}", nic.address));
    let restore = Afterwards(format!("barewire bind --force {} >/dev/null", nic.address));
    let name = sh(&format!("ls {}/net", sysfs(nic.address).display()));
    sh(&format!("ethtool -L {name} combined 1 || true; ip link set {name} up"));
    wait_until("it has a link", || statistic(&format!("/sys/class/net/{name}/carrier"), "") == 1);
    (name, restore)
}

fn send(queue: &mut Queue<'_>, frame: &[u8]) {
    let mut burst = Burst::with_limit(1);
    queue.allocate_burst(&mut burst, frame.len());
    burst[0].copy_from_slice(frame);
    assert_eq!(queue.send(&mut burst), Ok(1));
}

pub fn the_first_frame_after_the_driver_restarts_arrives(nic: &Nic) {
    let (name, _restore) = with_linux(nic);
    let spec: PortSpec = format!("xdp:{name}").parse().unwrap();
    let arena = Arena::for_port(&spec).unwrap();
    let received = || statistic(&format!("/sys/class/net/{}/statistics/rx_bytes", nic.peer), "");
    // The second open finds the NIC still restarting from the first close.
    for serial in 0..2 {
        let frame = frames::numbered([0xff; 6], [2; 6], serial, 1000);
        let expected = received() + 1000;
        let port = Port::open(&spec, &arena).unwrap();
        assert_eq!(port.info().driver, "xdp");
        send(&mut port.queue(0).unwrap(), &frame);
        wait_until("Linux receives it", || received() >= expected);
    }
}

pub fn a_driver_that_refuses_a_large_mtu_is_quoted_with_a_fix_that_works(nic: &Nic) {
    let (name, _restore) = with_linux(nic);
    let report = || Program::new(&format!("sink --idle sleep --port xdp:{name}")).start().errors();
    sh(&format!("ip link set {name} mtu 9000"));
    let refused = report();
    assert!(refused.contains("igb: The RX buffer size is too small"), "{refused}");
    sh(refused.split('`').nth(1).unwrap());
    assert!(report().contains("driver xdp,"));
}

pub fn a_vlan_gets_through_a_filter_that_cannot_be_turned_off(nic: &Nic) {
    let (name, _restore) = with_linux(nic);
    let specs: [PortSpec; 2] =
        [&name, &nic.peer].map(|name| format!("xdp:{name},vlan=7").parse().unwrap());
    let arena = ArenaPlan::new().port(&specs[0]).port(&specs[1]).build().unwrap();
    sh(Port::open(&specs[0], &arena).unwrap_err().to_string().split('`').nth(1).unwrap());
    let [mut near, mut far] =
        specs.map(|spec| Port::open(&spec, &arena).unwrap().queue(0).unwrap());
    let frame = frames::numbered(near.info().mac.octets(), [2; 6], 1, 100);
    send(&mut far, &frame);
    let mut burst = Burst::with_limit(1);
    wait_until("the frame arrives", || near.receive(&mut burst) == Ok(1));
    assert_eq!(*burst[0], frame);
}

pub fn a_bond_or_a_team_is_refused_with_the_interface_under_it(functions: &[PciAddress]) {
    let lower = virtio_interface(functions[0]);
    let sink = |name: &str| Program::new(&format!("sink --seconds 0.01 --port xdp:{name}"));
    sh("/usr/bin/ip link add team7 up type team");
    let _team = Afterwards("ip link delete team7".into());
    sink("team7").fails_with(&["team7 is a team interface", "open the NIC itself"]);

    sh(&format!("ip link set {lower} down; /usr/bin/ip link add bond7 up type bond"));
    let _bond = Afterwards("ip link delete bond7".into());
    sh(&format!("/usr/bin/ip link set {lower} master bond7"));
    sink("bond7").fails_with(&["bond7 is a bonding interface", &format!("open xdp:{lower}")]);
    sink(&lower).succeeds();
}
