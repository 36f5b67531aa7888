//! The side that connects. It chooses the trials, times them and reports.

use std::time::{Duration, Instant};

use barewire::fabric::{self, EndpointOptions, Operation, Worker};
use indicatif::{ProgressBar, ProgressStyle};

use super::channel::{COMPLETIONS, Channel};
use super::control::{self, Reply, Request};
use super::length::Length;
use super::results::{self, Measured};
use super::{Op, Options, Test, Trial, messages};
use crate::failure::{Failure, Result};
use crate::traffic::Stop;
use crate::{console, units};

const ONE_SIZE: Duration = Duration::from_secs(1);
const EACH_OF_A_SWEEP: Duration = Duration::from_millis(250);
const BETWEEN_REQUESTS: Duration = Duration::from_millis(20);
/// The server ends once it has answered a goodbye, so it cannot repeat an answer that was lost.
const GOODBYES: usize = 25;

pub fn run(options: &Options, server: &str, stop: &Stop) -> Result {
    let candidates = fabric::resolve(server)?;
    let mut worker = Worker::open(&options.port)?;
    // Only now, so that a mistake does not use up the server's one client.
    sizes(options, worker.max_datagram())?;
    let completions = worker.completion_queue(COMPLETIONS)?;
    let endpoint = worker.endpoint(EndpointOptions::datagram(&completions))?;
    let own = worker.address(endpoint)?;
    let server = candidates.iter().find(|it| it.ip().is_ipv4() == own.ip().is_ipv4());
    let &server = server.ok_or_else(|| {
        Failure::usage(format_args!(
            "--connect: the port is at {}, and the server has no address of that IP version; \
             give the port one with ip=",
            own.ip()
        ))
    })?;
    console::note(format_args!("ready {} at {own}", options.port));

    let channel =
        Channel::new((worker, completions, endpoint), server, options.traffic.idle, stop)?;
    let mut client = Client { options, stop, channel, requests: 0 };
    let max_datagram = client.greet(own.service())?;
    let results = match sizes(options, max_datagram) {
        Ok(sizes) => Ok(client.sweep(&sizes)?),
        Err(refusal) => Err(refusal),
    };
    // The measurements stand, whatever becomes of the goodbye.
    let _ = client.try_asking(&Request::Bye, GOODBYES);
    results::conclude(&results?, options)
}

/// The size that was asked for, or those of a sweep.
fn sizes(options: &Options, max_datagram: usize) -> Result<Vec<usize>> {
    let (first, last) = match options.test {
        Test::Lat => (8, 1 << 20),
        Test::Rate => (8, 4 << 10),
        Test::Bw => (256, 1 << 20),
    };
    let last = if options.op == Op::Dgram { max_datagram } else { last }.min(last);
    match options.size {
        Some(size) if options.op == Op::Dgram && size > max_datagram => {
            Err(Failure::usage(format_args!(
                "--size {size}: a datagram holds at most {max_datagram} bytes at the ports' MTU"
            )))
        }
        Some(size) => Ok(vec![size]),
        None => {
            let doubling = std::iter::successors(Some(first), |size| Some(size * 2));
            Ok(doubling.take_while(|&size| size < last).chain([last]).collect())
        }
    }
}

struct Client<'a> {
    options: &'a Options,
    stop: &'a Stop,
    channel: Channel<'a>,
    requests: u32,
}

impl Client<'_> {
    /// Says how long a datagram both sides can take.
    fn greet(&mut self, service: u16) -> Result<usize> {
        let hello = Request::Hello { op: self.options.op, service };
        let (Reply::Welcome { max_datagram, .. }, _) = self.ask(&hello)? else {
            return Err(self.confusion());
        };
        Ok(max_datagram.min(self.channel.worker.max_datagram()))
    }

    fn sweep(&mut self, sizes: &[usize]) -> Result<Vec<Measured>> {
        let Options { op, test, verify, .. } = *self.options;
        let shows_rows = !self.options.traffic.json;
        let bar = match ProgressStyle::with_template("{bar:40} {pos}/{len}  {msg}") {
            Ok(style) if sizes.len() > 1 => ProgressBar::new(sizes.len() as u64).with_style(style),
            _ => ProgressBar::hidden(),
        };
        let bar = bar.with_finish(indicatif::ProgressFinish::AndClear);
        if shows_rows {
            console::print(results::heading(test))?;
        }
        let mut results = Vec::new();
        for &size in sizes {
            bar.set_message(units::bytes(size as u64));
            let measured = self.measure(Trial { op, test, size, verify })?;
            if shows_rows {
                bar.suspend(|| console::print(&measured))?;
            }
            results.push(measured);
            bar.inc(1);
            if self.stop.is_requested() {
                break;
            }
        }
        Ok(results)
    }

    fn measure(&mut self, trial: Trial) -> Result<Measured> {
        let is_ping_pong = trial.test == Test::Lat;
        self.channel.expect(1, if is_ping_pong { trial.size } else { 0 })?;
        let (Reply::Ready, _) = self.ask(&Request::Begin(trial))? else {
            return Err(self.confusion());
        };

        let (count, seconds) = (self.options.traffic.count, self.options.traffic.seconds);
        let usual = if self.options.size.is_some() { ONE_SIZE } else { EACH_OF_A_SWEEP };
        let length = Length {
            count: count.unwrap_or(u64::MAX),
            time: seconds.unwrap_or(if count.is_some() { Duration::MAX } else { usual }),
            stop: self.stop,
            start: Instant::now(),
        };
        let run = if is_ping_pong { messages::ping_pong } else { messages::stream };
        let sample = run(&mut self.channel, trial, &length)?;
        let mut elapsed = length.start.elapsed();

        let (Reply::Report(theirs), round_trip) = self.ask(&Request::End)? else {
            return Err(self.confusion());
        };
        if !is_ping_pong {
            // The request queued behind the last messages, so this covers their delivery.
            elapsed += round_trip;
        }
        Ok(Measured::new(trial, sample, theirs, elapsed))
    }

    fn ask(&mut self, request: &Request) -> Result<(Reply, Duration)> {
        self.try_asking(request, usize::MAX)?.ok_or_else(|| self.confusion())
    }

    /// Gives the reply, and how long after the last of its `attempts` that came.
    fn try_asking(
        &mut self,
        request: &Request,
        attempts: usize,
    ) -> Result<Option<(Reply, Duration)>> {
        self.requests += 1;
        let message = control::encode(self.requests, request)?;
        for _ in 0..attempts {
            let asked = Instant::now();
            self.channel.inject(&message)?;
            while asked.elapsed() < BETWEEN_REQUESTS {
                let Some(done) = self.channel.next()? else { continue };
                if done.operation() == Operation::Receive {
                    let reply = control::decode(done.bytes());
                    self.channel.recycle(done)?;
                    if let Some((_, reply)) = reply.filter(|it| it.0 == self.requests) {
                        return Ok(Some((reply, asked.elapsed())));
                    }
                }
            }
        }
        Ok(None)
    }

    fn confusion(&self) -> Failure {
        self.channel.failure("its answer makes no sense; run the same release on both sides")
    }
}
