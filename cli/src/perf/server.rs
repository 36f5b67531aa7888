//! The side that listens. It does what one client asks, and then ends.

use std::time::{Duration, Instant};

use barewire::fabric::{
    Address, Buffer, Completion, CompletionQueue, Endpoint, EndpointOptions, Operation, Worker,
};
use serde_json::json;

use super::channel::{COMPLETIONS, Channel};
use super::control::{self, Reply, Request, Tally};
use super::{LARGEST, Options, Test, Trial};
use crate::failure::Result;
use crate::traffic::Stop;
use crate::{console, pattern};

const NAP: Duration = Duration::from_millis(100);

pub fn run(options: &Options, service: u16, stop: &Stop) -> Result {
    let mut worker = Worker::open(&options.port)?;
    let mut completions = worker.completion_queue(COMPLETIONS)?;
    let door = worker.endpoint(EndpointOptions::datagram(&completions).service(service))?;
    console::note(format_args!("ready {} at {}", options.port, worker.address(door)?));

    let (start, limit) = (Instant::now(), options.traffic.seconds.unwrap_or(Duration::MAX));
    let is_waiting = || !stop.is_requested() && start.elapsed() < limit;
    let mut total = Tally::default();
    if let Some(client) = await_client(&mut worker, &mut completions, door, is_waiting)? {
        let channel =
            Channel::new((worker, completions, door), client, options.traffic.idle, stop)?;
        total = Server::new(channel).serve(stop)?;
    }

    let Tally { received, damaged, retransmits } = total;
    if options.traffic.json {
        console::print(
            json!({ "messages": received, "damaged": damaged, "retransmits": retransmits }),
        )
    } else {
        console::print(format_args!("{received} messages received, {damaged} damaged"))
    }
}

/// Sleeps until somebody says hello, and says who. They will say it again, and be answered then.
fn await_client(
    worker: &mut Worker<'static>,
    completions: &mut CompletionQueue<'static>,
    door: Endpoint,
    is_waiting: impl Fn() -> bool,
) -> Result<Option<Address>> {
    worker.receive(door, Buffer::zeroed(control::LONGEST)).post()?;
    while is_waiting() {
        let Some(done) = worker.next(completions, NAP)? else { continue };
        if let Some((_, Request::Hello { .. })) = control::decode(done.bytes()) {
            return Ok(done.sender().map(|sender| sender.address()));
        }
        worker.receive(door, Buffer::zeroed(control::LONGEST)).post()?;
    }
    Ok(None)
}

struct Server<'a> {
    channel: Channel<'a>,
    trial: Option<Trial>,
    tally: Tally,
    total: Tally,
    /// The last request's number, and its reply.
    answered: Option<(u32, Reply)>,
}

impl<'a> Server<'a> {
    fn new(channel: Channel<'a>) -> Self {
        let (tally, total) = Default::default();
        Self { channel, trial: None, tally, total, answered: None }
    }

    fn serve(mut self, stop: &Stop) -> Result<Tally> {
        while !stop.is_requested() && !matches!(self.answered, Some((_, Reply::Farewell))) {
            self.channel.poll()?;
            while let Some(done) = self.channel.pop()? {
                match (done.operation(), self.trial) {
                    (Operation::Receive, _) if control::is_control(done.bytes()) => {
                        self.answer(done)
                    }
                    (Operation::Receive, Some(trial)) => self.take(done, trial),
                    _ => self.channel.recycle(done),
                }?;
            }
        }
        self.end_trial();
        Ok(self.total)
    }

    /// Counts and checks a message, and returns it if the client is waiting for that.
    #[inline]
    fn take(&mut self, done: Completion<'static>, trial: Trial) -> Result {
        let (bytes, len) = (done.bytes(), done.len());
        // In a ping-pong the client checks what comes back.
        let is_right = len == trial.size
            && (!trial.verify
                || trial.test == Test::Lat
                || pattern::holds(bytes, pattern::claimed(bytes).unwrap_or(0)));
        self.tally.received += 1;
        self.tally.damaged += u64::from(!is_right);

        let spare = match done.into_buffer() {
            Some(buffer) if trial.test == Test::Lat => self.channel.send(buffer, len)?,
            buffer => buffer,
        };
        spare.map_or(Ok(()), |buffer| self.channel.receive(buffer))
    }

    #[cold]
    fn answer(&mut self, done: Completion<'static>) -> Result {
        let request = control::decode(done.bytes());
        let sender = done.sender().map(|sender| sender.address());
        self.channel.recycle(done)?;
        // A second client is not served, and must not disturb the first.
        let is_ours =
            sender.is_none() || sender == self.channel.worker.peer_address(self.channel.peer);
        let Some((number, request)) = request.filter(|_| is_ours) else { return Ok(()) };
        let reply = match self.answered {
            Some((last, _)) if number < last => return Ok(()),
            Some((last, reply)) if number == last => reply,
            _ => self.obey(request)?,
        };
        self.answered = Some((number, reply));
        self.channel.inject(&control::encode(number, reply)?)
    }

    fn obey(&mut self, request: Request) -> Result<Reply> {
        let worker = &self.channel.worker;
        Ok(match request {
            Request::Hello { .. } => Reply::Welcome {
                service: worker.address(self.channel.endpoint)?.service(),
                max_datagram: worker.max_datagram(),
            },
            Request::Begin(trial) if trial.size > LARGEST => {
                return Err(self.channel.failure("it asks for messages that are too long"));
            }
            Request::Begin(trial) => {
                self.channel.expect(trial.window(), trial.size)?;
                self.trial = Some(trial);
                Reply::Ready
            }
            Request::End => Reply::Report(self.end_trial()),
            Request::Bye => Reply::Farewell,
        })
    }

    fn end_trial(&mut self) -> Tally {
        self.trial = None;
        self.total.received += self.tally.received;
        self.total.damaged += self.tally.damaged;
        std::mem::take(&mut self.tally)
    }
}
