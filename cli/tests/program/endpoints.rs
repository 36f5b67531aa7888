//! `demo`, and `echo` on kernel sockets.

use std::net::UdpSocket;
use std::time::Duration;

use rustix::process::Signal;

use crate::process::{run, start};

#[test]
fn the_demo_passes_and_says_that_it_is_a_mock() {
    let ended = run("demo");
    assert!(ended.expect(0, &[]).output.contains("mock NICs"), "{ended:?}");
    let summary = run("demo --json").json();
    assert!(summary["mock"] == true && summary["verified"] == true, "{summary}");
    for name in ["messages", "RMA", "atomics"] {
        let check = summary["checks"].as_array().unwrap().iter().find(|it| it["name"] == name);
        assert!(check.unwrap()["retransmits"].as_u64() > Some(0), "the cable lost nothing");
    }
}

#[test]
fn echo_returns_every_size_byte_for_byte_and_stops_at_its_count() {
    for idle in ["poll", "sleep"] {
        let sizes = [0, 1, 17, 18, 256, 257, 1471, 1472];
        let echo = start(&format!("echo --port udp --service 0 --count 8 --idle {idle} --json"));
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(echo.address()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        for size in sizes {
            let payload: Vec<_> = (0..size).map(|at| (at * 7 + size) as u8).collect();
            socket.send(&payload).unwrap();
            let mut reply = [0; 2000];
            let len = socket.recv(&mut reply).unwrap();
            assert_eq!(reply[..len], payload);
        }
        let summary = echo.wait().json();
        assert!(summary["rx_packets"] == 8 && summary["tx_packets"] == 8, "{summary}");
    }
}

#[test]
fn echo_runs_on_a_nic_and_names_a_service_that_is_taken() {
    let nic = start("echo --port mock:virtio,ip=10.0.0.2/24 --json");
    assert_eq!(nic.address(), "10.0.0.2:7");
    nic.signal(Signal::TERM).expect(0, &[]);

    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let service = taken.local_addr().unwrap().port().to_string();
    run(&format!("echo --port udp --service {service} --seconds 1")).expect(1, &[&service]);
}
