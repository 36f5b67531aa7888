//! The forwarder between two mock NICs, with a tap on each.

use std::time::Instant;

use barewire::mock::{self, Lab, Model, Nic, Tap};

use super::*;

const NEXT_HOP: MacAddress = MacAddress::new([2, 0, 0, 0, 0, 9]);

/// Runs `test` with the lanes, and the NIC and the far end of each side.
fn bench(test: impl FnOnce(&mut [Lane<'_>], [(Nic, Tap); 2])) -> Result<(), Error> {
    let lab = Lab::new();
    let nics = [lab.add(Model::Igb), lab.add(Model::Igb)];
    let sides = nics.map(|nic| (nic.clone(), lab.tap(&nic)));
    let spec: PortSpec = "mock:igb,queues=4".parse()?;
    let arena = ArenaPlan::new().port(&spec).port(&spec).build()?;
    let open = |side: usize| Port::from_pci(sides[side].0.function(), &spec, &arena);
    let mut lanes = Lane::all(&mut open(0)?, &open(1)?, NEXT_HOP)?;
    test(&mut lanes, sides);
    Ok(())
}

/// A UDP packet from 10.0.0.`host`, with its header's checksum worked out in full.
fn packet(to: MacAddress, from: MacAddress, host: u8, time_to_live: u8) -> Vec<u8> {
    let mut ip = [0x45, 0, 0, 46, 0, 0, 0, 0, time_to_live, 17, 0, 0, 10, 0, 0, host, 10, 1, 0, 1];
    let sum: u32 = ip.chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1])).sum();
    ip[10..12].copy_from_slice(&(!(sum % 0xffff) as u16).to_be_bytes());
    [&to.octets()[..], &from.octets(), &[0x08, 0x00], &ip, &[0, 9, 0, 9, 0, 26, 0, 0], &[host; 18]]
        .concat()
}

#[test]
fn flows_spread_over_the_threads_and_leave_rewritten() -> Result<(), Error> {
    bench(|lanes, [(input, sender), (output, receiver)]| {
        let (input, output) = (MacAddress::new(input.mac()), MacAddress::new(output.mac()));
        (0..64).for_each(|host| sender.send(&packet(input, NEXT_HOP, host, 64)));

        let (start, stop, mut seen) = (Instant::now(), AtomicBool::new(false), Vec::new());
        thread::scope(|scope| {
            let running = scope.spawn(|| run(lanes, &stop));
            while seen.len() < 64 && !running.is_finished() && start.elapsed().as_secs() < 60 {
                seen.extend(receiver.receive());
            }
            stop.store(true, Relaxed);
        });

        seen.sort_by_key(|frame| frame[59]);
        assert_eq!(seen, Vec::from_iter((0..64).map(|host| packet(NEXT_HOP, output, host, 63))));
        assert!(lanes.iter().all(|lane| lane.input.counters().rx_packets > 0));
    })
}

#[test]
fn other_protocols_and_expired_packets_are_dropped() -> Result<(), Error> {
    bench(|lanes, [(input, sender), (output, receiver)]| {
        let (input, output) = (MacAddress::new(input.mac()), MacAddress::new(output.mac()));
        sender.send(&[0xff; 60]);
        sender.send(&packet(input, NEXT_HOP, 1, 1));
        sender.send(&packet(input, NEXT_HOP, 1, 2));
        for _ in 0..100 {
            lanes.iter_mut().for_each(|lane| _ = lane.step().unwrap());
        }
        assert_eq!(receiver.receive(), Some(packet(NEXT_HOP, output, 1, 1)));
        assert_eq!(receiver.receive(), None);
    })
}

#[test]
fn a_removed_nic_stops_every_thread() -> Result<(), Error> {
    bench(|lanes, [(input, _), _]| {
        input.inject(mock::Fault::Gone);
        assert_eq!(run(lanes, &AtomicBool::new(false)), Err(Fault::Gone));
    })
}
