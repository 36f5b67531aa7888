//! ICMP, which a NIC hashes apart from the flow that it is about.

use std::time::Duration;

use barewire::fabric::{Address, Failure};

use crate::Kind::Reliable;
use crate::{Node, Subnet, models};

/// Has `caller` call a service that nothing has open, and gives the failure.
fn refusal(subnet: &Subnet, nodes: &mut [Node<'_>], caller: usize, host: u8) -> Failure {
    nodes[caller].call(Address::new([198, 18, 0, host].into(), 1), 0);
    for _ in 0..1000 {
        nodes.iter_mut().for_each(|node| _ = node.worker.poll().unwrap());
        if let Some(done) = nodes[caller].queue.pop() {
            return done.result().unwrap_err();
        }
        subnet.lab.advance(Duration::from_millis(10));
    }
    panic!("no failure within 10 s");
}

#[test]
fn each_worker_hears_that_a_service_is_closed_and_the_port_says_so_of_its_own() {
    for (model, service) in models().into_iter().flat_map(|it| [(it.clone(), 0), (it, 7000)]) {
        let subnet = Subnet::new();
        let mut nodes = subnet.near(model, Reliable, service);
        nodes.push(subnet.far(2, Reliable));
        let far = nodes.len() - 1;
        for caller in 0..far {
            assert_eq!(refusal(&subnet, &mut nodes, caller, 2), Failure::NoEndpoint);
        }
        assert_eq!(refusal(&subnet, &mut nodes, far, 1), Failure::NoEndpoint);
    }
}
