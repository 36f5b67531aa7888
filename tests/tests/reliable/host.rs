//! One worker of a bed, and short ways to do what most cases do with it.

use std::cell::{RefCell, RefMut};

use barewire::fabric::{
    Access, Address, Buffer, Completion, CompletionQueue, ConnectionEvent, Endpoint,
    EndpointOptions, Operation, Peer, Region, RemoteAddress, Statistics, Worker,
};
use barewire_tests::sim::payload::{assert_same, payload};

use crate::bed::{Driver, PATIENCE, Seat};

/// A worker, and the queue, endpoint and peer that the methods here use.
pub struct Host<'b> {
    pub bed: Box<dyn Driver + 'b>,
    pub seat: &'b Seat,
    pub number: usize,
    pub queue: RefCell<CompletionQueue<'static>>,
    pub endpoint: Endpoint,
    pub peer: Peer,
}

impl<'b> Host<'b> {
    pub fn worker(&self) -> RefMut<'b, Worker<'static>> {
        RefMut::map(self.seat.worker.borrow_mut(), |it| it.as_mut().expect("the host has left"))
    }

    /// Takes the worker out of the bed.
    pub fn leave(&self) -> Worker<'static> {
        self.seat.worker.take().expect("the host has left")
    }

    /// Stops its being polled, or lets it be again.
    pub fn pause(&self, is_paused: bool) {
        self.seat.is_paused.set(is_paused);
    }

    pub fn statistics(&self) -> Statistics {
        self.worker().statistics()
    }

    pub fn address(&self) -> Address {
        self.worker().address(self.endpoint).unwrap()
    }

    pub fn meet(&self, other: &Host) -> Peer {
        let address = other.address();
        self.worker().insert(self.endpoint, address).unwrap()
    }

    pub fn pair(&mut self, other: &mut Host) {
        (self.peer, other.peer) = (self.meet(other), other.meet(self));
    }

    /// Opens another endpoint on its queue.
    pub fn open(
        &self,
        options: impl for<'q> FnOnce(&'q CompletionQueue<'static>) -> EndpointOptions<'q, 'static>,
    ) -> Endpoint {
        let endpoint = self.worker().endpoint(options(&self.queue.borrow())).unwrap();
        self.seat.endpoints.borrow_mut().push(endpoint);
        endpoint
    }

    pub fn pop(&self) -> Option<Completion<'static>> {
        self.queue.borrow_mut().pop()
    }

    fn try_find<T>(&self, mut find: impl FnMut() -> Option<T>) -> Option<T> {
        let mut found = None;
        self.bed.run(PATIENCE, &mut || {
            found = find();
            found.is_some()
        });
        found
    }

    /// Polls until `find` gives something.
    #[track_caller]
    pub fn find<T>(&self, find: impl FnMut() -> Option<T>) -> T {
        self.try_find(find).expect("nothing came")
    }

    pub fn try_next(&self) -> Option<Completion<'static>> {
        self.try_find(|| self.pop())
    }

    #[track_caller]
    pub fn next(&self) -> Completion<'static> {
        self.find(|| self.pop())
    }

    #[track_caller]
    pub fn next_event(&self) -> ConnectionEvent {
        self.find(|| self.worker().pop_event())
    }

    /// The next completion, which must be a success of `operation`.
    #[track_caller]
    pub fn done(&self, operation: Operation) -> Completion<'static> {
        let done = self.next();
        assert_eq!((done.operation(), done.result()), (operation, Ok(())));
        done
    }

    /// Sends its peer the [`payload`] of `number`, which is also the context.
    #[track_caller]
    pub fn send(&self, tag: u64, number: usize, len: usize) {
        let (mut worker, bytes) = (self.worker(), buffer(number, len));
        worker.send(self.peer, bytes).tag(tag).context(number as u64).post().unwrap();
    }

    /// Posts a receive, whose context is its tag.
    #[track_caller]
    pub fn receive(&self, tag: u64, room: usize) {
        let mut worker = self.worker();
        worker.receive(self.endpoint, Buffer::zeroed(room)).tag(tag).context(tag).post().unwrap();
    }

    /// The next completion, which must be the receive of that payload.
    #[track_caller]
    pub fn expect(&self, number: usize, len: usize) -> Completion<'static> {
        let done = self.done(Operation::Receive);
        assert_same(done.bytes(), &payload(number, len), format_args!("message {number}"));
        done
    }

    /// Has one message go to its peer, which is `other`, and complete at both ends.
    #[track_caller]
    pub fn deliver(&self, other: &Host, len: usize) {
        other.receive(u64::MAX, len);
        self.send(u64::MAX, len, len);
        other.expect(len, len);
        self.done(Operation::Send);
    }

    /// Registers `bytes`, and gives the address of the first.
    pub fn window(&self, bytes: Vec<u8>, access: Access) -> (Region, RemoteAddress) {
        let region = self.worker().register(Buffer::from(bytes), access).post().unwrap();
        (region, RemoteAddress { key: self.worker().key(region).unwrap(), offset: 0 })
    }

    pub fn contents(&self, region: Region) -> Vec<u8> {
        self.worker().region(region).unwrap().to_vec()
    }

    /// Waits until it holds nothing, and checks that no completion is left over.
    #[track_caller]
    pub fn assert_whole(&self) {
        let is_whole = self.bed.run(PATIENCE, &mut || {
            let it = self.statistics();
            [it.sends, it.receives, it.replies, it.stored_messages, it.stored_bytes] == [0; 5]
                && (it.packets_in_flight, it.packets_held) == (0, 0)
        });
        assert!(is_whole, "{:?}", self.statistics());
        assert_eq!(self.pop().map(|it| (it.operation(), it.context(), it.result())), None);
    }
}

/// A [`payload`] to post.
pub fn buffer(number: usize, len: usize) -> Buffer<'static> {
    payload(number, len).into()
}
