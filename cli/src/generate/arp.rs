//! Finding the MAC address behind `--to`, once, before the run.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use barewire::{Burst, MacAddress, Port, Queue};

use crate::failure::{Failure, Result};

/// The EtherType, then RFC 826's fixed fields for IPv4 over Ethernet.
const PREAMBLE: [u8; 8] = [0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4];
const REQUEST: [u8; 2] = [0, 1];
const REPLY: [u8; 2] = [0, 2];
const SHORTEST_FRAME: usize = 60;

const BETWEEN_REQUESTS: Duration = Duration::from_millis(250);
/// Long enough for a link that has just been reset to come up.
const PATIENCE: Duration = Duration::from_secs(5);

/// The address that frames for `destination` go to: its own, its gateway's or its group's.
pub fn next_hop(
    port: &Port<'_>,
    queues: &mut [Queue<'_>],
    destination: Ipv4Addr,
) -> Result<MacAddress> {
    // With no address of its own the port asks as 0.0.0.0, which hosts answer too (RFC 5227).
    let (own, prefix) = match port.spec().ip() {
        Some((IpAddr::V4(ip), prefix)) => (ip, prefix),
        _ => (Ipv4Addr::UNSPECIFIED, 0),
    };
    let host_bits = u32::MAX.checked_shr(prefix.into()).unwrap_or(0);
    if destination.is_broadcast()
        || (prefix < 31 && destination.to_bits() == own.to_bits() | host_bits)
    {
        return Ok(MacAddress::BROADCAST);
    }
    if destination.is_multicast() {
        let [_, b, c, d] = destination.octets();
        return Ok(MacAddress::new([0x01, 0x00, 0x5e, b & 0x7f, c, d]));
    }
    let is_local = (own.to_bits() ^ destination.to_bits()) & !host_bits == 0;
    let target = port.spec().gateway().filter(|_| !is_local).unwrap_or(destination);

    let answer = ask(queues, &request(port.info().mac, own, target), target)?;
    queues.iter_mut().for_each(wipe_free_frames);
    answer.ok_or_else(|| {
        Failure::new(format_args!(
            "{target} did not answer ARP in {PATIENCE:?}; \
             check the link and the port's ip and gateway, or give --to-mac"
        ))
    })
}

fn request(mac: MacAddress, own: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    let (mac, everyone) = (mac.octets(), MacAddress::BROADCAST.octets());
    let fields: [&[u8]; _] =
        [&everyone, &mac, &PREAMBLE, &REQUEST, &mac, &own.octets(), &[0; 6], &target.octets()];
    let mut frame = fields.concat();
    frame.resize(SHORTEST_FRAME, 0);
    frame
}

fn answer(frame: &[u8], target: Ipv4Addr) -> Option<MacAddress> {
    let sender = frame.get(12..)?.strip_prefix(&PREAMBLE)?.strip_prefix(&REPLY)?;
    let (&mac, ip) = sender.split_first_chunk()?;
    ip.starts_with(&target.octets()).then(|| MacAddress::new(mac))
}

fn ask(queues: &mut [Queue<'_>], request: &[u8], target: Ipv4Addr) -> Result<Option<MacAddress>> {
    for _ in 0..PATIENCE.div_duration_f32(BETWEEN_REQUESTS) as u32 {
        let mut burst = Burst::with_limit(1);
        queues[0].allocate_burst(&mut burst, request.len());
        burst.iter_mut().for_each(|frame| frame.copy_from_slice(request));
        queues[0].send(&mut burst)?;

        let deadline = queues[0].clock().now() + BETWEEN_REQUESTS;
        while queues[0].clock().now() < deadline {
            for queue in &mut *queues {
                let mut heard = Burst::new();
                queue.receive(&mut heard)?;
                if let Some(mac) = heard.iter().find_map(|frame| answer(frame, target)) {
                    return Ok(Some(mac));
                }
            }
        }
    }
    Ok(None)
}

/// Zeroes each frame that `queue` can get, since others' packets must not go out as payload.
fn wipe_free_frames(queue: &mut Queue<'_>) {
    for mut frame in std::iter::from_fn(|| queue.allocate(0)).collect::<Vec<_>>() {
        let _ = frame.set_len(frame.capacity());
        frame.fill(0);
    }
}
