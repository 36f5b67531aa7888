//! What stops a port from opening. Where the message gives a command, the case runs it.

use barewire::{Arena, ErrorKind, Port};
use barewire_tests::frames;
use barewire_tests::program::{Program, USER};

use crate::bench::{Bench, arena, next, open, send, spec};

fn sink(port: &str) -> Program {
    Program::new(&format!("sink --seconds 0.01 --port {port}"))
}

/// Checks that `port` is refused with `words`, and opens after the first command in the message.
#[track_caller]
fn fix_works(bench: &Bench, port: &str, words: &[&str]) {
    let message = sink(port).fails_with(words);
    bench.home.sh(message.split('`').nth(1).unwrap());
    sink(port).succeeds();
}

pub fn an_absent_down_or_unsuitable_interface_is_named(bench: &Bench) {
    sink("xdp:missing").fails_with(&["no interface missing", "ip link"]);
    sink("xdp:lo").fails_with(&["not an Ethernet interface", "udp"]);
    bench.home.sh("ip link add bridge0 up type bridge");
    sink("xdp:bridge0,vlan=7").fails_with(&["VLAN tags", "interface under it"]);
    bench.home.sh("ip link set near down");
    fix_works(bench, "xdp:near", &["near is down"]);
}

pub fn a_large_mtu_gets_a_fix_that_works(bench: &Bench) {
    fix_works(bench, "xdp:near,mtu=9000", &["mtu=9000", "1500"]);
}

pub fn a_mismatch_of_queues_gets_a_fix_that_works(bench: &Bench) {
    sink("xdp:near,queues=16").fails_with(&["queues=16", "limit is 8"]);
    fix_works(bench, "xdp:near,queues=4", &["queues=4", "the 1 that near has"]);
    fix_works(bench, "xdp:near", &["over 4 queues", "would miss", "use queues=4"]);
}

pub fn another_program_on_the_interface_is_left_alone(bench: &Bench) {
    let arena = arena("xdp:near");
    let (mut near, mut far) =
        (open("xdp:near", &arena).queue(0).unwrap(), bench.far_queue("", &arena));
    sink("xdp:near").fails_with(&["XDP program already", "ip link show near"]);
    let frame = frames::numbered([0xff; 6], [2; 6], 1, 60);
    send(&mut far, &frame);
    assert_eq!(*next(&mut near)[0], frame);
}

pub fn an_ordinary_user_is_told_which_capabilities_and_how_much_memory(_: &Bench) {
    // The checkout may be where that user cannot look.
    let copy = tempfile::tempdir().unwrap();
    let program = copy.path().join("barewire");
    std::fs::copy(std::env::var_os("BAREWIRE_PROGRAM").unwrap(), &program).unwrap();
    std::os::unix::fs::chown(&copy, Some(USER), None).unwrap();
    let as_user = |limit: &str, capabilities: &str| {
        let grant = format!("--inh-caps=-all{capabilities} --ambient-caps=-all{capabilities}");
        let user = format!("setpriv --reuid={USER} --regid={USER} --clear-groups {grant}");
        let command = format!("{} sink --seconds 0.01 --port xdp:near,ring=64", program.display());
        Program::at("prlimit", &format!("--memlock={limit} {user} {command}"))
    };
    let message = as_user("65536", "").fails_with(&["no permission", "setcap"]);
    as_user("65536", ",+net_raw").fails_with(&["no permission", "setcap"]);
    let named = message.split(' ').find_map(|word| word.strip_suffix("+ep")).unwrap();
    let all = format!(",{named}").replace("cap_", "+");
    as_user("65536", &all).succeeds();

    let unlocked = all.replace(",+ipc_lock", "");
    as_user("65536", &unlocked).fails_with(&["2097152 bytes", "65536", "ulimit -l"]);
    // Twice, because the first run's memory stays charged for a while.
    (0..2).for_each(|_| _ = as_user("2097152", &unlocked).succeeds());
}

pub fn an_arena_for_another_kind_of_port_is_refused(_: &Bench) {
    let arena = Arena::for_port(&spec("mock:virtio")).unwrap();
    let error = Port::open(&spec("xdp:near"), &arena).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted);
    assert!(error.to_string().contains("make the arena for this port"), "{error}");
}
