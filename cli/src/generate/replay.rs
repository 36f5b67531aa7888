//! The frames of a capture, in order, as fast as the port takes them.

use std::path::Path;

use barewire::{Burst, Port, Queue};

use super::Source;
use super::headers::ETHERNET_LEN;
use crate::capture::{Capture, Packet};
use crate::console;
use crate::failure::{Failure, Result};

const TYPE_VLAN: &[u8] = &[0x81, 0x00];
const VLAN_TAG_LEN: usize = 4;

pub struct Replay<'a> {
    packets: &'a [Packet],
    next: usize,
}

impl<'a> Replay<'a> {
    /// Refuses a capture of which the port would drop any part.
    pub fn new(capture: &'a Capture, path: &Path, port: &Port<'_>) -> Result<Self> {
        let (packets, path, mtu) = (capture.packets(), path.display(), port.info().mtu.into());
        let payload = |packet: &Packet| {
            // A port that adds no tag of its own lets a frame's come on top of the MTU.
            let tagged = port.spec().vlan().is_none() && packet.data.get(12..14) == Some(TYPE_VLAN);
            packet.len.saturating_sub(ETHERNET_LEN + usize::from(tagged) * VLAN_TAG_LEN)
        };
        for (number, packet) in (1_u64..).zip(packets) {
            let objection = if packet.len < ETHERNET_LEN {
                "less than an Ethernet header".into()
            } else if payload(packet) > mtu {
                format!(
                    "too many for mtu={mtu}; the capture needs mtu={}, \
                     or taking again with TSO and GRO off",
                    packets.iter().map(payload).max().unwrap_or_default()
                )
            } else {
                continue;
            };
            let len = packet.len;
            return Err(Failure::new(format_args!(
                "{path}: packet {number} has {len} bytes, {objection}"
            )));
        }
        let truncated = packets.iter().filter(|packet| packet.data.len() < packet.len).count();
        if truncated > 0 {
            console::note(format_args!(
                "{path}: {truncated} of {} packets were truncated when captured; \
                 zeros make up their length",
                packets.len()
            ));
        }
        Ok(Self { packets, next: 0 })
    }
}

impl Source for Replay<'_> {
    #[inline]
    fn fill<'m>(&mut self, queue: &mut Queue<'m>, burst: &mut Burst<'m>) {
        burst.fill_with(usize::MAX, || {
            let packet = &self.packets[self.next];
            let mut frame = queue.allocate(packet.len)?;
            let (captured, missing) = frame.split_at_mut(packet.data.len());
            captured.copy_from_slice(&packet.data);
            missing.fill(0);
            self.next = if self.next + 1 == self.packets.len() { 0 } else { self.next + 1 };
            Some(frame)
        });
    }
}
