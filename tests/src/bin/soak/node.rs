//! One life of one node. It answers each line of its input with one of JSON, and exits at the end.

use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};
use std::{io, thread};

use barewire::fabric::{
    Access, Address, Buffer, CompletionQueue, EndpointOptions, Operation, Worker, WorkerPlan,
};
use barewire_tests::resident;
use serde_json::{Value, json};

use crate::mailbox::Mailbox;
use crate::visitor::{REGION_LEN, Visitor};
use crate::{NODES, ip};

/// It posts a burst this often, and sleeps in between.
const PACE: Duration = Duration::from_millis(20);
const BURST: usize = 5;

struct Node {
    worker: Worker<'static>,
    queue: CompletionQueue<'static>,
    /// One of each for every node, itself included.
    mailboxes: [Mailbox; NODES],
    visitors: [Visitor; NODES],
}

fn address(node: usize) -> Address {
    format!("{}:{}", ip(node), 7000 + node).parse().unwrap()
}

impl Node {
    /// Its limits are so low that a slot which leaks soon stops it, and its store is often full.
    fn open(node: usize, life: u32) -> Self {
        let plan = WorkerPlan::small().sends(64).stored_messages(4).reorder_bytes(128 << 10);
        let spec = format!("udp,ip={}", ip(node)).parse().unwrap();
        let mut worker = plan.eager_size(4096).shared_memory(true).open(&spec).unwrap();
        let queue = worker.completion_queue(64).unwrap();
        let options = EndpointOptions::reliable(&queue).service(address(node).service());
        let endpoint = worker.endpoint(options).unwrap();
        let visitors = std::array::from_fn(|other| {
            let region = worker.register(Buffer::zeroed(REGION_LEN), Access::ReadWrite);
            region.key(other as u64).post().unwrap();
            Visitor::new(worker.insert(endpoint, address(other)).unwrap(), node, other, life)
        });
        let mailboxes =
            std::array::from_fn(|from| Mailbox::open(&mut worker, endpoint, from, node));
        Self { worker, queue, mailboxes, visitors }
    }

    fn serve(&mut self) {
        let end = Instant::now() + PACE;
        let left = || end.saturating_duration_since(Instant::now());
        while let Some(done) = self.worker.next(&mut self.queue, left()).unwrap() {
            let other = usize::from(done.context() as u8);
            match done.operation() {
                Operation::Receive => self.mailboxes[other].take(&mut self.worker, done),
                _ => self.visitors[other].take(done),
            }
        }
    }

    fn settle(&mut self, other: usize) {
        while !self.visitors[other].is_idle() {
            self.serve();
        }
    }

    /// Has one last message taken by every node.
    fn finish(&mut self) -> Value {
        for other in 0..NODES {
            self.settle(other);
            self.visitors[other].last = None;
            // One may yet meet a connection with a life that has ended.
            while self.visitors[other].last.is_none() {
                self.visitors[other].send(&mut self.worker);
                self.settle(other);
            }
        }
        let total = |count: fn(&Visitor) -> u64| self.visitors.iter().map(count).sum::<u64>();
        json!({
            "last": self.visitors.each_ref().map(|it| it.last),
            "checked reads and atomics": total(|it| it.checks),
            "operations that failed with their peer": total(|it| it.failures),
        })
    }

    fn received(&mut self) -> Value {
        self.serve();
        let (statistics, mailboxes) = (self.worker.statistics(), &self.mailboxes);
        assert!(mailboxes.iter().all(|it| it.since_gap.is_none()), "a message was lost");
        assert_eq!((statistics.sends, statistics.stored_messages), (0, 0));
        json!({
            "last": mailboxes.each_ref().map(|it| it.last),
            "messages": mailboxes.iter().map(|it| it.messages).sum::<u64>(),
            "bytes": mailboxes.iter().map(|it| it.bytes).sum::<usize>(),
            "retransmits": statistics.retransmits,
            "arrivals by shared memory": statistics.local_arrivals,
        })
    }
}

pub fn live(node: usize, life: u32) {
    let (mut node, (relay, questions), mut is_going) =
        (Node::open(node, life), mpsc::channel(), false);
    thread::spawn(move || io::stdin().lines().try_for_each(|it| relay.send(it.ok()?).ok()));
    loop {
        for visitor in node.visitors.iter_mut().filter(|_| is_going) {
            visitor.visit(&mut node.worker);
            (0..BURST).for_each(|_| visitor.send(&mut node.worker));
        }
        node.serve();
        let question = match questions.try_recv() {
            Ok(question) => question,
            Err(TryRecvError::Empty) => continue,
            Err(TryRecvError::Disconnected) => return,
        };
        is_going = question == "go" || (is_going && question != "finish");
        let answer = match question.as_str() {
            "finish" => node.finish(),
            "received" => node.received(),
            _ => json!({
                "KiB resident": resident::private_bytes() >> 10,
                // SAFETY: it only reads the allocator's counts.
                "KiB of heap": unsafe { libc::mallinfo2() }.uordblks >> 10,
                "descriptors": resident::descriptors(),
                "pairs": resident::mappings().len(),
            }),
        };
        println!("{answer}");
    }
}
