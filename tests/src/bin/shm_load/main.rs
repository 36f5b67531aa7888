//! Load for the shared-memory benchmark: `shm_load WHAT lat|bw SIZE SECONDS CORE CORE`.
//!
//! It forks, and puts a server on the first core and a client on the second. The client prints how many
//! round trips, or messages, it made in a second. WHAT is `barewire`; `crowded`, which adds an idle
//! `udp` port and idle local peers; `bare`, the limit that the hardware sets; or `resident`, which
//! prints the bytes of the pair's memory that barewire has touched.
//!
//! `shm_load all-to-all RANKS` prints the bytes of shared memory that each rank of such a job takes.

mod bare;
mod tagged;

use std::time::{Duration, Instant};

use barewire_tests::all_to_all::shared_bytes_a_rank;
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};

const WARM_UP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
struct Load {
    is_ping_pong: bool,
    size: usize,
    time: Duration,
    cores: [usize; 2],
}

impl Load {
    /// Says whether this is the server, which runs until the client exits.
    fn fork(&self) -> bool {
        // SAFETY: there is one thread.
        let is_server = unsafe { libc::fork() } == 0;
        if is_server {
            set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        }
        let mut cores = CpuSet::new();
        cores.set(self.cores[usize::from(!is_server)]);
        sched_setaffinity(None, &cores).unwrap();
        is_server
    }

    /// The rate of `batch`, which does as many operations as it is told and sees them through.
    fn measure(&self, mut batch: impl FnMut(u64)) -> f64 {
        let (start, mut count) = (Instant::now(), 1);
        let estimate = loop {
            let begun = Instant::now();
            batch(count);
            if start.elapsed() >= WARM_UP && count >= 4 {
                break count as f64 / begun.elapsed().as_secs_f64();
            }
            count *= 2;
        };
        let (start, count) = (Instant::now(), (estimate * self.time.as_secs_f64()) as u64 + 1);
        batch(count);
        count as f64 / start.elapsed().as_secs_f64()
    }
}

fn main() {
    let words: Vec<_> = std::env::args().collect();
    if let [_, what, ranks] = &words[..]
        && what == "all-to-all"
    {
        return println!("{}", shared_bytes_a_rank(ranks.parse().unwrap(), 64 << 10, 4));
    }
    let [_, what, test, size, seconds, server, client] = &words[..] else {
        panic!("usage: shm_load WHAT lat|bw SIZE SECONDS CORE CORE")
    };
    let load = Load {
        is_ping_pong: test == "lat",
        size: size.parse().unwrap(),
        time: Duration::from_secs_f64(seconds.parse().unwrap()),
        cores: [server, client].map(|core| core.parse().unwrap()),
    };
    let figure = match what.as_str() {
        "bare" => bare::run(load),
        "barewire" => tagged::run(load, false),
        "crowded" => tagged::run(load, true),
        "resident" => {
            tagged::run(load, false);
            barewire_tests::resident::pairs()[0] as f64
        }
        _ => panic!("{what:?} is not a contestant"),
    };
    println!("{figure}");
}
