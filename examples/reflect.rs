//! Sends every frame back to its sender.
//!
//! ```sh
//! cargo run --release --example reflect pci:0000:3b:00.0
//! ```

use barewire::{Arena, Burst, Fault, Port, PortSpec, Queue};

/// Takes in one burst, unless the last has yet to fit in the ring, and sends it back.
fn reflect<'m>(queue: &mut Queue<'m>, burst: &mut Burst<'m>) -> Result<usize, Fault> {
    if burst.is_empty() {
        queue.receive(burst)?;
        for frame in burst.iter_mut() {
            frame[..12].rotate_left(6);
        }
    }
    queue.send(burst)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let spec: PortSpec = std::env::args().nth(1).ok_or("usage: reflect PORT")?.parse()?;
    let arena = Arena::for_port(&spec)?;
    let (mut queue, mut burst) = (Port::open(&spec, &arena)?.queue(0)?, Burst::new());
    loop {
        reflect(&mut queue, &mut burst)?;
    }
}

#[cfg(feature = "mock")]
#[test]
fn a_frame_comes_back_with_its_addresses_swapped() -> Result<(), barewire::Error> {
    use barewire::mock::{Lab, Model};

    let lab = Lab::new();
    let nic = lab.add(Model::Igb);
    let far_end = lab.tap(&nic);
    let spec: PortSpec = "mock:igb".parse()?;
    let arena = Arena::for_port(&spec)?;
    let (mut queue, mut burst) =
        (Port::from_pci(nic.function(), &spec, &arena)?.queue(0)?, Burst::new());

    let (sender, rest) = ([2; 6], [7; 48]);
    far_end.send(&[&nic.mac()[..], &sender, &rest].concat());
    for _ in 0..100 {
        reflect(&mut queue, &mut burst)?;
    }
    assert_eq!(far_end.receive(), Some([&sender[..], &nic.mac(), &rest].concat()));
    Ok(())
}
