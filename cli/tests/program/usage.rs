use crate::process::run;

#[test]
fn a_usage_error_names_the_mistake_and_what_is_allowed() {
    let cases: &[(&str, &[&str])] = &[
        ("", &["Usage"]),
        ("gen", &["--port"]),
        ("gen --port eth0", &["eth0", "xdp:IFACE"]),
        ("gen --port mock:virtio,rnig=64", &["rnig", "ring"]),
        ("gen --port udp", &["udp", "not frames"]),
        ("gen --port mock:virtio --size 41", &["--size", "42 to"]),
        ("gen --port mock:virtio --size 1518", &["1514", "FCS", "mtu=1504"]),
        ("gen --port mock:virtio --flows 0", &["--flows", "1 to 65536"]),
        ("gen --port mock:virtio --to 10.0.0.1", &["--to", "10.0.0.1:9"]),
        ("gen --port mock:virtio --to-mac 02:00", &["--to-mac"]),
        ("gen --port mock:virtio --pcap a --size 64", &["--pcap", "--size"]),
        ("gen --port mock:virtio --skip-oversize", &["--pcap"]),
        ("sink --port mock:virtio --count many", &["--count", "64k"]),
        ("sink --port mock:virtio --seconds nan", &["--seconds"]),
        ("sink --port mock:virtio --seconds=-1", &["--seconds"]),
        ("sink --port mock:virtio --seconds 1e99", &["--seconds"]),
        ("sink --port mock:virtio --cores 3-1", &["--cores", "2,4-7"]),
        ("sink --port mock:virtio --cores 1023", &["core 1023"]),
        ("sink --port mock:virtio --idle nap", &["poll", "sleep"]),
        ("sink --port mock:virtio --pcap -", &["mkfifo"]),
        ("fwd --port mock:virtio --mode swap", &["io", "macswap"]),
        ("fwd --port mock:virtio --port mock:virtio,queues=2", &["same number of queues"]),
        ("fwd --port mock:virtio --port mock:virtio --port mock:virtio", &["one port or two"]),
        ("echo --port mock:virtio", &["ip="]),
        ("echo --port udp --service 70000", &["--service", "65535"]),
        ("perf --port udp", &["--listen", "--connect"]),
        ("perf --port udp --listen 1 --connect 127.0.0.1:1", &["--listen", "--connect"]),
        ("perf --port udp --connect 127.0.0.1", &["SERVICE"]),
        (
            "perf --port udp,mtu=1500 --connect 127.0.0.1:9 --op dgram --size 64k",
            &["65536", "1472"],
        ),
        ("perf --port udp --connect 127.0.0.1:9 --op atomic --size 12", &["multiple of 8", "96"]),
        ("perf --port udp --connect 127.0.0.1:9 --test speed", &["lat", "rate", "bw"]),
        ("bind nowhere", &["nowhere"]),
    ];
    for (arguments, words) in cases {
        assert_eq!(run(arguments).expect(2, words).output, "", "{arguments}");
    }
}

#[test]
fn no_mtu_is_advised_that_a_port_would_refuse() {
    let ended = run("gen --port mock:virtio --size 14546");
    assert!(!ended.expect(2, &["1514"]).errors.contains("mtu=14532"), "{ended:?}");
}

#[test]
fn help_lists_every_kind_of_port_and_every_key() {
    let help = run("--help").output;
    // The parser's refusals list what it takes.
    for (port, lead) in [("?", "expected "), ("udp,?", "takes "), ("mock:virtio,?", "takes ")] {
        let refusal = port.parse::<barewire::PortSpec>().unwrap_err().to_string();
        for item in refusal.split_once(lead).unwrap().1.replace(" or ", ", ").split(", ") {
            let name = item.split(':').next().unwrap();
            let mut words =
                help.split_once("A port is").unwrap().1.split([' ', ',', ':', '=', '\n']);
            assert!(words.any(|word| word == name), "--help lacks {name}");
        }
    }
}
