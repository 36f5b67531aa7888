//! The `FI_BAREWIRE_` variables.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

use barewire::fabric::WorkerPlan;
use barewire::{PortSpec, parse_size, parse_time};
use barewire_hal_linux::address_space;

use crate::abi::FI_LOG_INFO;
use crate::host;
use crate::status::Result;

/// The most of each that one domain has.
pub const ENDPOINTS: usize = 4096;
const QUEUES: usize = 1024;
pub const COUNTERS: usize = 4096;
const REGIONS: usize = 1 << 20;
pub const PEERS: usize = 65_534;
/// The entries of a queue's ring. More than that wait in the worker.
pub const RING: usize = 256;

const PREFIX: &str = "FI_BAREWIRE_";
/// The settings that decide how much address space a domain reserves.
pub const SIZES: [&str; 5] = ["sends", "receives", "stored_messages", "stored_bytes", "peers"];
/// How many times their defaults may be halved to fit a limit on address space.
const MAX_HALVINGS: u32 = 6;

pub struct Settings {
    /// None stands for kernel UDP, on an address that suits the hints.
    pub ports: Vec<PortSpec>,
    pub plan: WorkerPlan,
    pub job_key: String,
    pub interval: Duration,
    pub sends: usize,
    pub receives: usize,
    pub queues: usize,
    pub regions: usize,
    pub inject_size: usize,
}

const SECOND: Duration = Duration::from_secs(1);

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
        it.job_key = text.into();
        if text.is_empty() { Ok(()) } else { it.change(text.as_bytes(), WorkerPlan::job_key) }
    }),
    ("progress_interval", "1000", "How long a program may go without polling before a thread does it: 2ms, or a number of microseconds", |it, text| {
        time(text, Duration::from_micros(1), Duration::from_micros(10)..=SECOND).map(|time| it.interval = time)
    }),
    ("silence_limit", "300", "How long a peer may be silent before its operations fail: 5min, or a number of seconds", |it, text| {
        it.change(time(text, SECOND, Duration::from_millis(1)..=SECOND * (1 << 24))?, WorkerPlan::silence_limit)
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
    ("peers", "65534", "Peers that the endpoints of a domain may have together", |it, text| {
        it.change(number(text, 1, PEERS)?, WorkerPlan::peers)
    }),
    ("eager_size", "16k", "The bytes of a message that are sent before it has matched", |it, text| {
        it.change(number(text, 0, 1 << 20)?, WorkerPlan::eager_size)
    }),
    ("inject_size", "256", "The bytes of the longest inject", |it, text| {
        number(text, 96, 1 << 15).map(|size| it.inject_size = size)
    }),
];

fn switch(text: &str) -> Parsed<bool> {
    match text.to_lowercase().as_str() {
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

/// A bare number counts `unit`s. It may have underscores or end in `k`, as other numbers may.
fn time(text: &str, unit: Duration, range: RangeInclusive<Duration>) -> Parsed<Duration> {
    let is_count = text.trim_end_matches(['k', 'K']).ends_with(|it: char| !it.is_alphabetic());
    let count = || unit.checked_mul(parse_size(text).ok().filter(|_| is_count)?.try_into().ok()?);
    let wrong = || {
        format!(
            "expected a time from {:?} to {:?}, such as 200ms or 2min",
            range.start(),
            range.end()
        )
    };
    parse_time(text, unit).ok().or_else(count).filter(|it| range.contains(it)).ok_or_else(wrong)
}

/// Drops the spaces and the quotes that a file of variables leaves around a value.
fn tidy(text: &str) -> &str {
    let text = text.trim();
    let unquote =
        |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|it| !it.contains(quote));
    unquote('"').or_else(|| unquote('\'')).map_or(text, str::trim)
}

/// The variable of the setting `name`.
pub fn variable_of(name: &str) -> String {
    format!("{PREFIX}{}", name.to_uppercase())
}

impl Settings {
    /// With `room` bytes of address space, the default sizes stay if they take at most a quarter.
    /// Otherwise they shrink to a sixth, since a process may have several domains and needs the rest.
    fn read(variable: impl Fn(&str) -> Option<String>, room: Option<u64>) -> Parsed<Self> {
        let mut halvings = 0;
        if let Some(room) = room {
            let is_size = |name: &str| SIZES.iter().any(|it| variable_of(it) == name);
            let others = |name: &str| variable(name).filter(|_| !is_size(name));
            while halvings < MAX_HALVINGS
                && Self::halved(others, halvings)?.reserves()?
                    > room / if halvings == 0 { 4 } else { 6 }
            {
                halvings += 1;
            }
        }
        Self::halved(variable, halvings)
    }

    /// The bytes of address space that a domain takes.
    fn reserves(&self) -> Parsed<u64> {
        let needed = "udp,mtu=9216".parse().and_then(|spec| self.plan.memory_needed(&spec));
        needed.map(|bytes| bytes as u64).map_err(|why| why.to_string())
    }

    /// The settings, with the defaults of the [`SIZES`], the queues and the regions halved that many times.
    fn halved(variable: impl Fn(&str) -> Option<String>, halvings: u32) -> Parsed<Self> {
        let (ports, plan, job_key, interval, sends, receives, inject_size) = Default::default();
        let (queues, regions) = (QUEUES >> halvings, REGIONS >> halvings);
        let mut it =
            Self { ports, plan, job_key, interval, sends, receives, queues, regions, inject_size };
        for &(name, default, _, set) in VARIABLES {
            let size = parse_size(default).ok().filter(|_| SIZES.contains(&name));
            let default = size.map_or(default.into(), |size| (size >> halvings).to_string());
            let name = variable_of(name);
            let given = variable(&name);
            let text = given.as_deref().map(tidy).filter(|it| !it.is_empty()).unwrap_or(&default);
            set(&mut it, text).map_err(|why| format!("{name}={text}: {why}"))?;
        }
        it.plan = (it.plan.sends(it.sends).receives(it.receives).inject_size(it.inject_size))
            .endpoints(ENDPOINTS)
            .completion_queues(queues + 1)
            .completions(RING)
            .counters(COUNTERS)
            .regions(regions)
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

/// What to say of the variable `name`, if it has the provider's prefix and is none of its settings.
fn misspelling(name: &str) -> Option<String> {
    name.starts_with(PREFIX).then_some(())?;
    let known: Vec<_> = VARIABLES.iter().map(|it| variable_of(it.0)).collect();
    let why = || format!("{name} is no setting, and is ignored; there are {}", known.join(", "));
    known.iter().all(|it| it != name).then(why)
}

/// The environment is read once. libfabric's log is off by default, so a mistake is printed.
pub fn get() -> Result<&'static Settings> {
    static SETTINGS: OnceLock<Parsed<Settings>> = OnceLock::new();
    let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
    let read = || {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        names.filter_map(|name| misspelling(&name)).for_each(|why| eprintln!("barewire: {why}"));
        let room = address_space();
        let settings = Settings::read(variable, room.map(|it| it.0));
        if let (Ok(Settings { sends, receives, .. }), Some((room, limit))) = (&settings, room) {
            let line = format_args!(
                "{limit} leaves {room} bytes; a domain has {sends} sends and {receives} receives"
            );
            host::log(FI_LOG_INFO, line);
        }
        settings.inspect_err(|why| eprintln!("barewire: {why}"))
    };
    SETTINGS.get_or_init(read).as_ref().map_err(|why| refusal!(libc::EINVAL, "{why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Parsed<Settings> {
        Settings::read(|it| (it == name).then(|| value.into()), None)
    }

    #[test]
    fn values_are_taken_as_people_type_them() {
        assert_eq!(with("FI_BAREWIRE_SENDS", " 2K ").unwrap().sends, 2048);
        assert_eq!(with("FI_BAREWIRE_SENDS", "").unwrap().sends, 512 << 10);
        let ports = with("FI_BAREWIRE_PORT", "3B:00.0,ip=10.0.0.1/24 ; UDP;").unwrap().ports;
        assert_eq!(format!("{ports:?}"), r#"["pci:0000:3b:00.0,ip=10.0.0.1/24", "udp"]"#);
    }

    #[test]
    fn quotes_and_a_carriage_return_change_no_value() {
        let all = |it: Settings| format!("{:?} {:?} {:?}", it.plan, it.ports, it.interval);
        let values = [
            ("SHM", "off"),
            ("PORT", "shm;udp"),
            ("JOB_KEY", "secret"),
            ("SILENCE_LIMIT", "5m"),
            ("SENDS", ""),
        ];
        for (name, clean) in values.map(|(name, clean)| (variable_of(name), clean)) {
            for typed in [format!("\"{clean}\""), format!(" '{clean}'\r")] {
                assert_eq!(with(&name, &typed).map(all), with(&name, clean).map(all), "{name}");
            }
        }
        assert_eq!(with("FI_BAREWIRE_PORT", r#""shm";"udp""#).unwrap().ports.len(), 2);
    }

    #[test]
    fn times_have_the_programs_units_and_a_bare_number_its_settings() {
        let limit =
            |text| with("FI_BAREWIRE_SILENCE_LIMIT", text).map(|it| format!("{:?}", it.plan));
        for (text, is) in [
            ("5m", "300s"),
            ("5M", "300s"),
            ("60s", "60s"),
            ("60", "60s"),
            ("0.5", "500ms"),
            ("1k", "1024s"),
        ] {
            assert!(limit(text).unwrap().contains(&format!("silence_limit: {is},")), "{text}");
        }
        for text in ["5MB", "0", "-1", "nan", "inf", "5 parsecs", "9999h"] {
            assert!(limit(text).unwrap_err().contains("expected a time from 1ms to"), "{text}");
        }
        for (text, micros) in
            [("10", 10), ("2ms", 2000), ("50 µs", 50), ("1s", 1_000_000), ("1_000", 1000)]
        {
            let interval = with("FI_BAREWIRE_PROGRESS_INTERVAL", text).unwrap().interval;
            assert_eq!(interval, Duration::from_micros(micros), "{text}");
        }
    }

    #[test]
    fn default_sizes_shrink_to_fit_the_address_space_and_those_that_are_set_do_not() {
        let within = |room, sends: &str| {
            Settings::read(|it| (it == "FI_BAREWIRE_SENDS").then(|| sends.into()), Some(room))
                .unwrap()
        };
        assert_eq!(within(16 << 30, "").receives, 512 << 10);
        let (fitted, set) = (within(1 << 30, ""), within(1 << 30, "1M"));
        assert!(fitted.reserves().unwrap() <= (1 << 30) / 6 && fitted.receives >= 32 << 10);
        assert_eq!((set.sends, set.receives), (1 << 20, fitted.receives));
    }

    #[test]
    fn a_variable_that_is_no_setting_is_pointed_out() {
        assert!(misspelling("FI_BAREWIRE_JOBKEY").unwrap().contains("FI_BAREWIRE_JOB_KEY"));
        assert_eq!(["FI_BAREWIRE_SHM", "FI_PROVIDER"].map(misspelling), [None, None]);
    }

    #[test]
    fn a_mistake_names_its_variable_and_what_is_allowed() {
        let why = with("FI_BAREWIRE_INJECT_SIZE", "1M").err().unwrap();
        assert_eq!(why, "FI_BAREWIRE_INJECT_SIZE=1M: expected a number from 96 to 32768");
    }
}
