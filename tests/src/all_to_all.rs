//! The shared memory that a job takes, with all its ranks as workers of this process.

use barewire::fabric::{Buffer, EndpointOptions, WorkerPlan};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::resident;

/// The resident bytes of pairs' memory for each of `ranks`, once each has sent every other `rounds` of
/// checked messages: one of `size`, and enough short ones to go round a lane.
pub fn shared_bytes_a_rank(ranks: usize, size: usize, rounds: usize) -> usize {
    const SHORT: [usize; 8] = [1000; _];
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let open = |_| {
        let mut worker = WorkerPlan::new().open(&"shm".parse().unwrap()).unwrap();
        let queue = worker.completion_queue(1024).unwrap();
        let endpoint = worker.endpoint(EndpointOptions::reliable(&queue)).unwrap();
        (worker, queue, endpoint)
    };
    let mut job: Vec<_> = (0..ranks).map(open).collect();
    let addresses: Vec<_> =
        job.iter().map(|(worker, _, endpoint)| worker.address(*endpoint).unwrap()).collect();
    for len in (0..rounds).flat_map(|_| [size].into_iter().chain(SHORT)) {
        for (rank, (worker, _, endpoint)) in job.iter_mut().enumerate() {
            for other in (0..ranks).filter(|&other| other != rank) {
                let peer = worker.insert(*endpoint, addresses[other]).unwrap();
                worker
                    .receive(*endpoint, Buffer::zeroed(len))
                    .from(peer)
                    .context(other as u64)
                    .post()
                    .unwrap();
                worker
                    .send(peer, Buffer::from(vec![rank as u8; len]))
                    .context(rank as u64)
                    .post()
                    .unwrap();
            }
        }
        let mut left = 2 * ranks * (ranks - 1);
        while left > 0 {
            for (worker, queue, _) in &mut job {
                worker.poll().unwrap();
                while let Some(done) = queue.pop() {
                    assert!(
                        done.result().is_ok() && done.bytes() == vec![done.context() as u8; len]
                    );
                    left -= 1;
                }
            }
        }
    }
    // Both ends of each pair are mapped here.
    resident::pairs().iter().sum::<usize>() / 2 / ranks
}
