//! The main thread, which sleeps. It keeps the time, hears the ports' events and shows the rates.

use std::thread;
use std::time::{Duration, Instant};

use barewire::{Event, Fault, Port};

use super::summary::rates;
use super::{Gauge, Stop};
use crate::console::{self, LiveLine};
use crate::failure::{Failure, Result};

const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
const BETWEEN_RATES: Duration = Duration::from_secs(1);

pub fn until_stopped(
    ports: &mut [Port<'_>],
    gauges: &[Gauge],
    stop: &Stop,
    limit: Option<Duration>,
) -> Result {
    let start = Instant::now();
    let mut line = LiveLine::default();
    let mut shown = (start, [0; 4]);
    loop {
        let left = limit.unwrap_or(Duration::MAX).saturating_sub(start.elapsed());
        if left.is_zero() || stop.is_requested() {
            return Ok(());
        }
        ports.iter_mut().try_for_each(|port| hear_events(port, &mut line))?;

        if shown.0.elapsed() >= BETWEEN_RATES {
            let (then, before) =
                std::mem::replace(&mut shown, (Instant::now(), Gauge::sum(gauges)));
            let seconds = (shown.0 - then).as_secs_f64();
            let moved = |index: usize| shown.1[index] - before[index];
            let [rx, tx] = [0, 2].map(|at| rates(moved(at), moved(at + 1), seconds));
            line.show(format_args!("{:>4} s   rx {rx}   tx {tx}", start.elapsed().as_secs()));
        }
        thread::park_timeout(left.min(BETWEEN_LOOKS));
    }
}

fn hear_events(port: &mut Port<'_>, line: &mut LiveLine) -> Result {
    let news = match port.poll_event()? {
        Some(Event::LinkUp) => "link up",
        Some(Event::LinkDown) => "link down",
        Some(Event::ReleaseRequested) => {
            return Err(Failure::new(format_args!("{}: {}", port.spec().kind(), Fault::Released)));
        }
        _ => return Ok(()),
    };
    line.erase();
    console::note(format_args!("{}: {news}", port.spec().kind()));
    Ok(())
}
