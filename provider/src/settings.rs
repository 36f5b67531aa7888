//! The `FI_BAREWIRE_` variables.

use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

use barewire::fabric::WorkerPlan;
use barewire::{PortSpec, parse_size};

use crate::host;
use crate::status::Result;

/// The most of each that one domain has.
pub const ENDPOINTS: usize = 4096;
pub const QUEUES: usize = 1024;
pub const COUNTERS: usize = 4096;
pub const REGIONS: usize = 1 << 20;
pub const PEERS: usize = 65_534;
/// The entries of a queue's ring. More than that wait in the worker.
pub const RING: usize = 256;

pub struct Settings {
    /// None stands for kernel UDP, on an address that suits the hints.
    pub ports: Vec<PortSpec>,
    pub plan: WorkerPlan,
    pub interval: Duration,
    pub sends: usize,
    pub receives: usize,
    pub inject_size: usize,
}

/// A value, or what is wrong with its text.
type Parsed<T> = std::result::Result<T, String>;
type Setter = fn(&mut Settings, &str) -> Parsed<()>;

/// Each one's name, default, meaning, and what sets it.
#[rustfmt::skip]
const VARIABLES: &[(&str, &str, &str, Setter)] = &[
    ("port", "", "Ports, separated by ';'. A process takes the first that is free. Without it, kernel UDP", |it, text| {
        let ports = text.split(';').filter(|port| !port.trim().is_empty()).map(PortSpec::from_str);
        ports.collect::<std::result::Result<_, _>>().map(|ports| it.ports = ports).map_err(|why| why.to_string())
    }),
    ("shm", "on", "Whether peers on this host are reached through shared memory", |it, text| {
        it.change(switch(text)?, WorkerPlan::shared_memory)
    }),
    ("job_key", "", "A secret that peers must have too. Traffic is not encrypted", |it, text| {
        if text.is_empty() { Ok(()) } else { it.change(text.as_bytes(), WorkerPlan::job_key) }
    }),
    ("progress_interval", "1000", "Microseconds that a program may go without polling before a thread does it", |it, text| {
        number(text, 10, 1_000_000).map(|micros| it.interval = Duration::from_micros(micros as u64))
    }),
    ("silence_limit", "300", "Seconds that a peer may be silent before its operations fail", |it, text| {
        it.change(Duration::from_secs(number(text, 1, 1 << 24)? as u64), WorkerPlan::silence_limit)
    }),
    ("sends", "512k", "Transmit operations that a domain may have pending", |it, text| {
        number(text, 1, 1 << 28).map(|limit| it.sends = limit)
    }),
    ("receives", "512k", "Receives that a domain may have posted", |it, text| {
        number(text, 1, 1 << 28).map(|limit| it.receives = limit)
    }),
    ("stored_messages", "512k", "Unexpected messages that a domain stores. More wait at their senders", |it, text| {
        it.change(number(text, 1, 1 << 28)?, WorkerPlan::stored_messages)
    }),
    ("stored_bytes", "256M", "The bytes of unexpected messages that a domain stores", |it, text| {
        it.change(number(text, 0, 1 << 38)?, WorkerPlan::stored_bytes)
    }),
    ("eager_size", "16k", "The bytes of a message that are sent before it has matched", |it, text| {
        it.change(number(text, 0, 1 << 20)?, WorkerPlan::eager_size)
    }),
    ("inject_size", "256", "The bytes of the longest inject", |it, text| {
        number(text, 96, 1 << 15).map(|size| it.inject_size = size)
    }),
];

fn switch(text: &str) -> Parsed<bool> {
    match text.trim().to_lowercase().as_str() {
        "on" | "1" | "yes" | "true" => Ok(true),
        "off" | "0" | "no" | "false" => Ok(false),
        _ => Err("expected on or off".into()),
    }
}

fn number(text: &str, least: usize, most: usize) -> Parsed<usize> {
    let number = parse_size(text).ok().and_then(|it| usize::try_from(it).ok());
    let wrong = || format!("expected a number from {least} to {most}");
    number.filter(|it| (least..=most).contains(it)).ok_or_else(wrong)
}

impl Settings {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Parsed<Self> {
        let (ports, plan, interval, sends, receives, inject_size) = Default::default();
        let mut it = Self { ports, plan, interval, sends, receives, inject_size };
        for &(name, default, _, set) in VARIABLES {
            let name = format!("FI_BAREWIRE_{}", name.to_uppercase());
            let given = variable(&name).filter(|text| !text.trim().is_empty());
            let text = given.as_deref().unwrap_or(default);
            set(&mut it, text).map_err(|why| format!("{name}={text}: {why}"))?;
        }
        it.plan = (it.plan.sends(it.sends).receives(it.receives).inject_size(it.inject_size))
            .endpoints(ENDPOINTS)
            .peers(PEERS)
            .completion_queues(QUEUES + 1)
            .completions(RING)
            .counters(COUNTERS)
            .regions(REGIONS)
            .replies(4096);
        Ok(it)
    }

    fn change<T>(&mut self, value: T, set: fn(WorkerPlan, T) -> WorkerPlan) -> Parsed<()> {
        self.plan = set(self.plan.clone(), value);
        Ok(())
    }
}

/// Has `fi_info -e` list them.
pub fn define() {
    for (name, default, meaning, _) in VARIABLES {
        let default =
            if default.is_empty() { String::new() } else { format!(" (default: {default})") };
        host::define(
            &host::c_string(name.to_string()),
            &host::c_string(format!("{meaning}{default}")),
        );
    }
}

/// The environment is read once. libfabric's log is off by default, so a mistake is printed.
pub fn get() -> Result<&'static Settings> {
    static SETTINGS: OnceLock<Parsed<Settings>> = OnceLock::new();
    let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
    let read = || Settings::read(variable).inspect_err(|why| eprintln!("barewire: {why}"));
    SETTINGS.get_or_init(read).as_ref().map_err(|why| refusal!(libc::EINVAL, "{why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Parsed<Settings> {
        Settings::read(|it| (it == name).then(|| value.into()))
    }

    #[test]
    fn values_are_taken_as_people_type_them() {
        assert_eq!(with("FI_BAREWIRE_SENDS", " 2K ").unwrap().sends, 2048);
        assert_eq!(with("FI_BAREWIRE_SENDS", "").unwrap().sends, 512 << 10);
        let ports = with("FI_BAREWIRE_PORT", "3B:00.0,ip=10.0.0.1/24 ; UDP;").unwrap().ports;
        assert_eq!(format!("{ports:?}"), r#"["pci:0000:3b:00.0,ip=10.0.0.1/24", "udp"]"#);
    }

    #[test]
    fn a_mistake_names_its_variable_and_what_is_allowed() {
        let why = with("FI_BAREWIRE_INJECT_SIZE", "1M").err().unwrap();
        assert_eq!(why, "FI_BAREWIRE_INJECT_SIZE=1M: expected a number from 96 to 32768");
    }
}
