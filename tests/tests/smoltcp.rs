//! smoltcp over two mock NICs on one cable.

use barewire::mock::{Lab, Model, Nic, VirtioOptions};
use barewire::smoltcp::QueueDevice;
use barewire::{Arena, ArenaPlan, Port, PortSpec};
use barewire_tests::frames;
use smoltcp::iface::{Config, Interface, SocketSet, SocketStorage};
use smoltcp::phy::Device;
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::wire::{IpAddress, IpCidr};

const WINDOW: usize = 64 << 10;

fn nic(lab: &Lab) -> Nic {
    lab.add(Model::Virtio(VirtioOptions::new().mtu(9000)))
}

struct Host<'m> {
    device: QueueDevice<'m>,
    interface: Interface,
}

impl<'m> Host<'m> {
    fn new(nic: &Nic, spec: &PortSpec, arena: &'m Arena, number: u8) -> Self {
        let port = Port::from_pci(nic.function(), spec, arena).unwrap();
        let mut device = QueueDevice::new(port.queue(0).unwrap());
        let (config, now) = (Config::new(device.address()), device.now());
        let mut interface = Interface::new(config, &mut device, now);
        let address = IpCidr::new(IpAddress::v4(10, 0, 0, number), 24);
        interface.update_ip_addrs(|all| all.push(address).unwrap());
        Self { device, interface }
    }

    fn poll(&mut self, sockets: &mut SocketSet<'_>) {
        self.interface.poll(self.device.now(), &mut self.device, sockets);
        self.device.flush().unwrap();
    }
}

/// Sends a megabyte from a port with `keys` to another, and returns what the sender's device said.
fn transfer(keys: &str) -> smoltcp::phy::DeviceCapabilities {
    let lab = Lab::new();
    let nics = [nic(&lab), nic(&lab)];
    lab.connect(&nics[0], &nics[1]);
    let spec: PortSpec = format!("mock:virtio,{keys}").parse().unwrap();
    let arena = ArenaPlan::new().port(&spec).port(&spec).build().unwrap();
    let [mut client, mut server] = [0, 1].map(|n| Host::new(&nics[n], &spec, &arena, n as u8 + 1));

    let mut memory = vec![0; 4 * WINDOW];
    let mut buffers = memory.chunks_mut(WINDOW).map(SocketBuffer::new);
    let [mut from, mut to] =
        [(); 2].map(|()| Socket::new(buffers.next().unwrap(), buffers.next().unwrap()));
    to.listen(7).unwrap();
    from.connect(client.interface.context(), (IpAddress::v4(10, 0, 0, 2), 7), 4000).unwrap();
    let mut storage = [[SocketStorage::EMPTY], [SocketStorage::EMPTY]];
    let [mut near, mut far] = storage.each_mut().map(|it| SocketSet::new(&mut it[..]));
    let (from, to) = (near.add(from), far.add(to));

    let message = frames::numbered([0; 6], [0; 6], 1, 1 << 20);
    let (mut sent, mut received) = (0, Vec::new());
    while received.len() < message.len() {
        assert!(lab.elapsed().as_secs() < 5, "stalled after {} bytes", received.len());
        sent += near.get_mut::<Socket<'_>>(from).send_slice(&message[sent..]).unwrap_or(0);
        client.poll(&mut near);
        server.poll(&mut far);
        let take = |bytes: &mut [u8]| (bytes.len(), received.extend_from_slice(bytes));
        let _ = far.get_mut::<Socket<'_>>(to).recv(take);
    }
    assert!(received == message);
    assert_eq!(client.device.queue().counters().drops.total(), 0);

    let capabilities = client.device.capabilities();
    drop((client, server));
    assert_eq!(arena.free_frames(), arena.frames());
    capabilities
}

#[test]
fn a_stream_crosses_whole_with_smoltcps_checksums() {
    assert!(transfer("checksum=off").checksum.tcp.tx());
}

#[test]
fn a_stream_crosses_whole_with_the_nics_checksums_which_smoltcp_verifies() {
    let checksum = transfer("checksum=on").checksum.tcp;
    assert!(!checksum.tx() && checksum.rx());
}

#[test]
fn a_stream_crosses_whole_through_a_ring_smaller_than_a_burst() {
    assert_eq!(transfer("ring=16").max_transmission_unit, 1514);
}

#[test]
fn a_stream_crosses_whole_in_jumbo_frames() {
    assert_eq!(transfer("mtu=9000").max_transmission_unit, 9014);
}

#[test]
fn one_poll_takes_at_most_one_burst_and_none_is_skipped() {
    let lab = Lab::new();
    let (nic, spec) = (nic(&lab), "mock:virtio".parse().unwrap());
    let (far, arena) = (lab.tap(&nic), Arena::for_port(&spec).unwrap());
    let mut device = Host::new(&nic, &spec, &arena, 1).device;
    let offered = Vec::from_iter((0..100).map(|n| frames::numbered([0xff; 6], [2; 6], n, 60)));
    offered.iter().for_each(|frame| far.send(frame));
    lab.advance(std::time::Duration::from_millis(10));

    let mut poll = || {
        let next = || {
            let (frame, _reply) = device.receive(device.now())?;
            Some(smoltcp::phy::RxToken::consume(frame, <[u8]>::to_vec))
        };
        Vec::from_iter(std::iter::from_fn(next))
    };
    let polls = [poll(), poll(), poll(), poll()];
    assert_eq!(polls.each_ref().map(Vec::len), [32, 32, 32, 4]);
    assert_eq!(polls.concat(), offered);
}
