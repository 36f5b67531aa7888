//! The JSON of each command that needs no NIC. The guest suite has `bind` and a NIC's entry.

use barewire_tests::released::check_json;

use crate::process::{run, start};

#[test]
fn the_json_has_all_that_the_first_release_had() {
    for (sample, arguments) in [
        ("demo", "demo"),
        ("devices", "devices"),
        ("traffic", "gen --port mock:igb --count 10"),
        ("traffic", "sink --port mock:igb --seconds 0.01"),
        ("traffic", "fwd --port mock:igb --seconds 0.01"),
        ("traffic", "echo --port mock:igb,ip=10.0.0.2 --seconds 0.01"),
    ] {
        check_json(sample, &run(&format!("{arguments} --json")).json());
    }
    for (sample, arguments) in [("perf", "--size 8"), ("sweep", "--test rate")] {
        let server = start("perf --port udp --listen 0 --idle sleep --json");
        let client = format!("perf --port udp --connect {} --idle sleep --json", server.address());
        check_json(sample, &run(&format!("{client} --count 5 {arguments}")).json());
        check_json("server", &server.wait().json());
    }
}
