//! `demo`: the whole stack on two mock NICs, with every payload checked.

mod acts;
mod stage;

use barewire::mock::{Lab, Model, VirtioOptions};
use barewire::{ArenaPlan, Port, PortSpec};
use clap::Args;
use serde_json::json;

use self::stage::Stage;
use crate::console;
use crate::failure::Result;

#[derive(Args)]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

const INTRODUCTION: &str = "\
barewire's real drivers and protocols, on two mock NICs joined by a mock cable.
The NICs are models in software, so this shows that the stack works, not how fast it is.";

const NEXT: &str = "\
Every payload was checked. Next:
  barewire devices                      which NICs this host can use
  barewire perf --port udp --listen 5000 &
  barewire perf --port udp --connect 127.0.0.1:5000";

pub fn run(options: &Options) -> Result {
    let say = |text: &str| if options.json { Ok(()) } else { console::print(text) };
    say(&format!("{INTRODUCTION}\n"))?;

    let lab = Lab::new();
    let nics = [lab.add(Model::Virtio(VirtioOptions::new())), lab.add(Model::Igb)];
    let cable = lab.connect(&nics[0], &nics[1]);
    let specs: [PortSpec; 2] =
        ["mock:virtio,ip=10.0.0.1/24".parse()?, "mock:igb,ip=10.0.0.2/24".parse()?];
    let arena = specs.iter().fold(ArenaPlan::new(), ArenaPlan::port).build()?;
    let open = |side: usize| Port::from_pci(nics[side].function(), &specs[side], &arena);
    let ports = [open(0)?, open(1)?];
    for (name, port) in ["a", "b"].iter().zip(&ports) {
        say(&format!("  {name}  {}  {}", port.info().mac, port.spec()))?;
    }
    say("")?;

    let mut stage = Stage::new(lab.clone(), cable, &ports)?;
    let mut done = Vec::new();
    for (name, act) in acts::ALL {
        let before = stage.retransmits();
        let result = act(&mut stage)?;
        let retransmits = stage.retransmits().saturating_sub(before);
        let cost =
            if retransmits > 0 { format!("; {retransmits} packets resent") } else { "".into() };
        say(&format!("  ok  {name:<10} {result}{cost}"))?;
        done.push(json!({ "name": name, "result": result, "retransmits": retransmits }));
    }

    say(&format!("\n{NEXT}"))?;
    if options.json {
        console::print(json!({ "mock": true, "verified": true, "checks": done }))?;
    }
    Ok(())
}
