//! Paths that carry less than the ends would send.

use std::time::Duration;

use barewire_tests::sim::cluster::{Cluster, address};
use barewire_tests::sim::net::{Faults, Links};
use barewire_transport::link::Failure;
use barewire_transport::link::Lane::Request;
use barewire_transport::reliable::Config;

fn with_mtus(mtus: [u16; 2]) -> Cluster {
    let mut cluster = Cluster::new(1, Links::default(), 2);
    (0..2).for_each(|node| cluster.restart(node, mtus[node], &Config::default()));
    cluster
}

/// Sends a megabyte, and gives the longest fragment that the sender has come to use.
fn transfer(cluster: &mut Cluster) -> usize {
    let before = cluster.received(1, 0);
    cluster.send(0, 1, Request, 1 << 20);
    assert!(cluster.finish() < Duration::from_millis(50));
    assert_eq!(cluster.received(1, 0) - before, 1 << 20);
    let peer = cluster[0].peer(address(1));
    cluster[0].link.peer_statistics(peer).longest_fragment
}

#[test]
fn the_smaller_of_two_mtus_is_used_from_the_start() {
    for mtus in [[9000, 1500], [1500, 9000]] {
        let mut cluster = with_mtus(mtus);
        assert_eq!(transfer(&mut cluster), 1436);
        assert_eq!(cluster[0].link.statistics().retransmits, 0);
    }
}

#[test]
fn fragments_shrink_when_a_path_starts_to_drop_long_packets() {
    for (path_mtu, reports_mtu, expected) in
        [(1500, false, 1416), (1400, false, 1196), (1000, false, 512), (4000, true, 3936)]
    {
        let mut cluster = with_mtus([9000; 2]);
        assert_eq!(transfer(&mut cluster), 8936);
        cluster.net.set_faults(Faults {
            path_mtu: Some(path_mtu),
            reports_mtu,
            ..Faults::default()
        });
        transfer(&mut cluster);
        assert_eq!(transfer(&mut cluster), expected);
    }
}

#[test]
fn a_path_or_a_port_that_is_too_narrow_fails_naming_the_mtu() {
    for (mtus, path_mtu) in [([1500; 2], Some(400)), ([400, 1500], None), ([1500, 400], None)] {
        let mut cluster = with_mtus(mtus);
        cluster.net.set_faults(Faults { path_mtu, ..Faults::default() });
        cluster.send(0, 1, Request, 10_000);
        assert!(cluster.finish() < Duration::from_secs(1));
        assert_eq!(cluster.view(0, 1).failures, [Failure::Mtu]);
        cluster.settle();
    }
    assert!(Failure::Mtu.to_string().contains("MTU"));
}
