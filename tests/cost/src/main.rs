//! Forwards full bursts on a mock NIC, for `cargo xtask bench` to count instructions.
//!
//! `forward_on_mock MODEL BURSTS` prints what the model saw. With no arguments it lists the models.

use std::time::Duration;

use barewire::mock::Lab;
use barewire::{Arena, Burst, Error, Fault, Port, PortSpec, Queue};
use barewire_tests::{frames, models};

#[inline(never)]
fn forward_one_burst<'m>(queue: &mut Queue<'m>, burst: &mut Burst<'m>) -> Result<usize, Fault> {
    queue.receive(burst)?;
    queue.send(burst)
}

fn main() -> Result<(), Error> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, bursts] = &arguments[..] else {
        models::all().iter().for_each(|(name, _)| println!("{name}"));
        return Ok(());
    };
    let (_, model) = models::all().into_iter().find(|it| it.0 == *name).expect("a model's name");
    let lab = Lab::new();
    let nic = lab.add(model);
    let tap = lab.tap(&nic);
    let spec: PortSpec = "pci:00:00.0".parse()?;
    let arena = Arena::for_port(&spec)?;
    let mut queue = Port::from_pci(nic.function(), &spec, &arena)?.queue(0)?;
    lab.advance(Duration::from_millis(100));

    let (start, frame, mut burst) =
        (nic.observe(), frames::udp(nic.mac(), [2; 6], 0, &[0; 22]), Burst::new());
    for _ in 0..bursts.parse().expect("a number of bursts") {
        (0..32).for_each(|_| tap.send(&frame));
        lab.advance(Duration::from_micros(100));
        assert_eq!(forward_one_burst(&mut queue, &mut burst)?, 32);
        (0..32).for_each(|_| assert_eq!(tap.receive().as_ref(), Some(&frame)));
    }
    let end = nic.observe();
    let (doorbells, register_reads) =
        (end.doorbells - start.doorbells, end.register_reads - start.register_reads);
    println!("{}", serde_json::json!({ "doorbells": doorbells, "register_reads": register_reads }));
    Ok(())
}
