//! A one-way IPv4 hop between two ports, with a thread for each queue. It drops all else, and
//! packets whose time to live has run out.
//!
//! ```sh
//! cargo run --release --example forward 3b:00.0,queues=4 3b:00.1,queues=4 02:00:00:00:00:09
//! ```

#[cfg(all(test, feature = "mock"))]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use barewire::{ArenaPlan, Burst, Error, Fault, MacAddress, Port, PortSpec, Queue};

/// Readdresses `frame` and takes one from its time to live, or says that it must be dropped.
fn rewrite(frame: &mut [u8], from: MacAddress, to: MacAddress) -> bool {
    let Some((ethernet, ip)) = frame.split_at_mut_checked(14) else { return false };
    if ethernet[12..] != [0x08, 0x00] || ip.len() < 20 || ip[8] <= 1 {
        return false;
    }
    ethernet[..6].copy_from_slice(&to.octets());
    ethernet[6..12].copy_from_slice(&from.octets());
    ip[8] -= 1;
    // The header's sum fell by 0x100, so its complement rises by as much.
    let (checksum, carry) = u16::from_be_bytes([ip[10], ip[11]]).overflowing_add(0x100);
    ip[10..12].copy_from_slice(&(checksum + u16::from(carry)).to_be_bytes());
    true
}

/// One queue of each port, and the frames on their way between them.
struct Lane<'m> {
    input: Queue<'m>,
    output: Queue<'m>,
    burst: Burst<'m>,
    next_hop: MacAddress,
}

impl<'m> Lane<'m> {
    /// A lane for each queue of `input`.
    fn all(
        input: &mut Port<'m>,
        output: &Port<'m>,
        next_hop: MacAddress,
    ) -> Result<Vec<Self>, Error> {
        input.set_promiscuous(true)?;
        let lane = |index| {
            let (input, output) = (input.queue(index)?, output.queue(index)?);
            Ok(Self { input, output, burst: Burst::new(), next_hop })
        };
        (0..input.info().queues).map(lane).collect()
    }

    /// Moves a burst. Frames that do not fit wait in it, so a slow output holds the input back.
    fn step(&mut self) -> Result<usize, Fault> {
        if self.burst.is_empty() {
            self.input.receive(&mut self.burst)?;
            let from = self.output.info().mac;
            self.burst.retain(|frame| rewrite(frame, from, self.next_hop));
        }
        self.output.send(&mut self.burst)
    }
}

/// Runs each lane on a thread, until `stop` is set or one of them fails.
fn run(lanes: &mut [Lane<'_>], stop: &AtomicBool) -> Result<(), Fault> {
    let work = |lane: &mut Lane<'_>| {
        while !stop.load(Relaxed) {
            lane.step().inspect_err(|_| stop.store(true, Relaxed))?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = lanes.iter_mut().map(|lane| scope.spawn(|| work(lane))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a lane does not panic"))
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [input, output, next_hop] = &arguments[..] else {
        return Err("usage: forward PORT PORT NEXT-HOP-MAC".into());
    };
    let (input, output): (PortSpec, PortSpec) = (input.parse()?, output.parse()?);
    // With one arena, a frame goes from port to port with no copy.
    let arena = ArenaPlan::new().port(&input).port(&output).build()?;
    let (mut input, output) = (Port::open(&input, &arena)?, Port::open(&output, &arena)?);
    let mut lanes = Lane::all(&mut input, &output, next_hop.parse()?)?;
    Ok(run(&mut lanes, &AtomicBool::new(false))?)
}
