//! Every chore of the workspace, as `cargo xtask CHORE`.
//!
//! It drives barewire from outside, through Cargo and the programs that Cargo builds, and fetches
//! the tools that a chore needs. It links none of barewire's crates.

mod aarch64;
mod api;
mod bare_metal;
mod bench;
mod fuzz;
mod hil;
mod namespace;
mod provider;
mod sim;
mod soak;
mod steps;
mod tools;
mod valgrind;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// barewire's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Run every check and suite, or the steps named
    Test(steps::Options),
    /// Compare the public API with its listing
    Api(api::Options),
    /// Run the whole stack on a simulated network, under faults that seeds decide
    Sim(sim::Options),
    /// Fuzz all that barewire reads from users, devices, the wire and peers
    Fuzz(fuzz::Options),
    /// Keep real processes talking, through loss and kills, and watch what they hold
    Soak(soak::Options),
    /// Run the suites under valgrind
    Valgrind(valgrind::Options),
    /// Run the suites on NICs through VFIO: in QEMU, or on a device of this host
    Hil(hil::Options),
    /// Build the example kernel and boot it in QEMU
    BareMetal(bare_metal::Options),
    /// Measure barewire beside DPDK
    Bench(bench::Options),
    /// Build the libfabric provider, and install it
    InstallProvider(provider::Install),
    /// Run libfabric's fabtests on the provider
    Fabtests(provider::fabtests::Options),
}

fn main() -> ExitCode {
    let chore = Chore::parse();
    let outcome = workspace::shell().and_then(|sh| match chore {
        Chore::Test(options) => steps::run(&sh, &options),
        Chore::Api(options) => api::run(&sh, &options),
        Chore::Sim(options) => sim::run(&sh, &options),
        Chore::Fuzz(options) => fuzz::run(&sh, &options),
        Chore::Soak(options) => soak::run(&sh, &options),
        Chore::Valgrind(options) => valgrind::run(&sh, &options),
        Chore::Hil(options) => hil::run(&sh, &options),
        Chore::BareMetal(options) => bare_metal::run(&sh, &options),
        Chore::Bench(options) => bench::run(&sh, &options),
        Chore::InstallProvider(options) => provider::install(&sh, &options),
        Chore::Fabtests(options) => provider::fabtests::run(&sh, &options),
    });
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
