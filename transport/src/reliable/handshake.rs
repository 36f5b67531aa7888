//! Opening a connection: `Hello`, `Welcome`, `Confirm`, `Ready`.
//!
//! Each side gives the other a token to show in every packet. The passive side's is a cookie, so it
//! keeps nothing, and gives up no connection, until a `Confirm` proves that the `Hello` was fresh.
//!
//! A side that has sent its own `Confirm` may have had it accepted, so it gives way to another only
//! on word that it was not. A `Confirm` alone is no such word: its sender may have died since.

use barewire_drivers::DropReason;
use zerocopy::IntoBytes;

use super::clock::{Span, Tick};
use super::congestion::Window;
use super::connection::{Marks, Session, State};
use super::keys::Keys;
use super::path::SHORTEST_LIMIT;
use super::wire::{self, Greeting, Kind, Packet, Prefix, Reason, Reset, VERSION};
use super::{Directory, Reliable, Shared};
use crate::datagram::{Network, Route, SendError};
use crate::link::{Engine, Failure, Lane, Peer};

/// A packet that belongs to no connection.
pub(super) enum Answer {
    Greeting(Greeting),
    Reset(Reset),
}

fn send_greeting(
    network: &mut impl Network,
    route: &mut Route,
    greeting: &Greeting,
    keys: &Keys,
) -> Result<(), SendError> {
    wire::send(network, route, &[greeting.as_bytes(), &keys.prove(greeting).to_le_bytes()])
}

impl Shared<'_> {
    /// Any that is not sent is asked for again.
    #[inline]
    pub(super) fn send_answers(&mut self, network: &mut impl Network) {
        while let Some((mut route, answer)) = self.answers.pop_front() {
            let outcome = match answer {
                Answer::Greeting(greeting) => {
                    send_greeting(network, &mut route, &greeting, &self.keys)
                }
                Answer::Reset(reset) => wire::send(network, &mut route, &[reset.as_bytes()]),
            };
            self.statistics.packets_sent += u64::from(outcome.is_ok());
        }
    }
}

impl Reliable<'_> {
    #[cold]
    pub(super) fn receive_handshake(
        &mut self,
        from: &Route,
        packet: &Packet<'_>,
        engine: &mut impl Directory,
    ) -> Result<(), DropReason> {
        let kind = packet.kind();
        let greeting = self.vet(packet).map_err(|reason| {
            if kind == Some(Kind::Hello) {
                self.shared.reset(from, 0, packet.prefix.token.get(), reason);
            }
            if reason == Reason::Violation { DropReason::Violation } else { DropReason::Refused }
        })?;
        match kind.ok_or(DropReason::Violation)? {
            Kind::Hello => self.receive_hello(from, greeting, engine),
            Kind::Confirm => self.receive_confirm(from, greeting, engine),
            kind => self
                .session(Peer(greeting.prefix.index.get().into()))
                .filter(|session| session.it.is_named(from, greeting.prefix.token.get()))
                .ok_or(DropReason::Stale)?
                .receive_answer(kind, from, greeting),
        }
    }

    /// The greeting in `packet`, if its sender is one that we can talk to.
    fn vet<'a>(&self, packet: &Packet<'a>) -> Result<&'a Greeting, Reason> {
        if packet.prefix.version != VERSION {
            return Err(Reason::Version);
        }
        let (greeting, proof) = packet.split::<Greeting>().map_err(|_| Reason::Violation)?;
        let proof = proof.try_into().map(u128::from_le_bytes).map_err(|_| Reason::Violation)?;
        if proof != self.shared.keys.prove(greeting) {
            Err(Reason::JobKey)
        } else if greeting.max_payload.get().min(self.shared.max_payload) < SHORTEST_LIMIT {
            Err(Reason::Mtu)
        } else {
            Ok(greeting)
        }
    }

    fn cookie(&self, from: &Route, greeting: &Greeting, known: Option<Peer>) -> u32 {
        let open = known.and_then(|peer| self.attached(peer)).filter(|it| it.state == State::Open);
        self.shared.keys.cookie(from, greeting, open.map(|it| it.token))
    }

    fn receive_hello(
        &mut self,
        from: &Route,
        hello: &Greeting,
        engine: &impl Directory,
    ) -> Result<(), DropReason> {
        let welcome = Greeting {
            prefix: Prefix::new(Kind::Welcome, hello.index.get(), hello.token.get()),
            index: 0.into(),
            max_payload: self.shared.max_payload.into(),
            token: self.cookie(from, hello, engine.find(from)).into(),
            stamp: self.shared.clock.now().0.into(),
            echo: hello.stamp,
        };
        self.shared
            .answers
            .push_back((*from, Answer::Greeting(welcome)))
            .map_err(|_| DropReason::NoRoom)
    }

    fn receive_confirm(
        &mut self,
        from: &Route,
        confirm: &Greeting,
        engine: &mut impl Directory,
    ) -> Result<(), DropReason> {
        let (known, mut tokens) =
            (engine.find(from), (confirm.prefix.token.get(), confirm.token.get()));
        let cookie = self.cookie(from, confirm, known);
        if let Some(mut session) = known.and_then(|peer| self.session(peer)) {
            match session.it.state {
                State::Open if (session.it.token, session.it.remote_token) == tokens => {
                    session.it.marks.insert(Marks::OWES_READY);
                    session.wake();
                    return Err(DropReason::Duplicate);
                }
                // Both sides are opening. The attempt with the higher token goes on.
                State::Confirming if session.it.token > tokens.1 => {
                    session.insist(confirm);
                    return Err(DropReason::Duplicate);
                }
                State::Confirming if session.it.token < tokens.1 && tokens.0 == cookie => {
                    return Err(DropReason::Duplicate);
                }
                State::Confirming if tokens.0 ^ session.it.token == cookie => tokens.0 = cookie,
                _ => {}
            }
        }
        if tokens.0 != cookie {
            self.shared.reset(from, 0, tokens.0, Reason::Unknown);
            return Err(DropReason::Stale);
        }
        if let Some(mut old) = known.and_then(|peer| self.session(peer))
            && old.it.state == State::Open
        {
            old.fail(Failure::Reset, engine);
        }
        let Some(mut session) = engine.admit(from).and_then(|peer| self.session(peer)) else {
            self.shared.reset(from, 0, tokens.0, Reason::NotAdmitted);
            return Err(DropReason::Refused);
        };
        if session.it.is_attached() {
            session.clear(State::Idle);
        } else {
            session.attach(*from);
        }
        session.it.token = cookie;
        session.take_greeting(from, confirm);
        session.open();
        session.it.marks.insert(Marks::OWES_READY);
        Ok(())
    }
}

impl Session<'_, '_> {
    /// Takes a `Welcome` or a `Ready`.
    fn receive_answer(
        &mut self,
        kind: Kind,
        from: &Route,
        greeting: &Greeting,
    ) -> Result<(), DropReason> {
        match (kind, self.it.state) {
            (Kind::Welcome, State::Greeting) => {
                self.take_greeting(from, greeting);
                self.start_step(State::Confirming);
            }
            (Kind::Ready, State::Confirming) if greeting.token == self.it.remote_token => {
                self.take_greeting(from, greeting);
                self.open();
            }
            _ => return Err(DropReason::Duplicate),
        }
        Ok(())
    }

    fn take_greeting(&mut self, from: &Route, greeting: &Greeting) {
        self.note_heard();
        self.measure_round_trip(Tick(greeting.echo.get()));
        let it = &mut *self.it;
        // The packet's own way back is the freshest that there is.
        it.route = *from;
        (it.remote_index, it.remote_token) = (greeting.index.get(), greeting.token.get());
        it.echo = Tick(greeting.stamp.get());
        it.agreed_payload = greeting.max_payload.get().min(self.shared.max_payload);
    }

    fn start_step(&mut self, state: State) {
        (self.it.state, self.it.backoff) = (state, 0);
        self.expect_news(Span::ZERO);
        self.wake();
    }

    /// Starts a handshake, or starts it over.
    pub fn start_greeting(&mut self) {
        self.it.token = self.shared.keys.draw_token();
        // A `Hello` shows our own token, and so does a refusal of it.
        self.it.remote_token = self.it.token;
        self.start_step(State::Greeting);
    }

    fn open(&mut self) {
        let it = &mut *self.it;
        (it.state, it.backoff, it.path_payload) = (State::Open, 0, it.agreed_payload);
        it.window = Window::new(self.shared.clock.now());
        it.marks.remove(Marks::TIMED | Marks::UNRESOLVED);
        self.shared.statistics.connections += 1;
        self.wake();
    }

    /// An endpoint that sends to itself has one record, whose lanes feed each other.
    fn open_to_self(&mut self) {
        self.start_greeting();
        (self.it.remote_index, self.it.agreed_payload) = (self.index, self.shared.max_payload);
        self.it.echo = self.stamp();
        self.open();
    }

    /// Turns down `rival`, with a `Confirm` of ours that shows its token too.
    fn insist(&mut self, rival: &Greeting) {
        let mut confirm = Greeting { echo: rival.stamp, ..self.greeting(Kind::Confirm) };
        confirm.prefix.token ^= rival.token;
        // If there is no room, the rival comes again.
        let _ = self.shared.answers.push_back((self.it.route, Answer::Greeting(confirm)));
    }

    fn greeting(&mut self, kind: Kind) -> Greeting {
        Greeting {
            prefix: Prefix::new(kind, self.it.remote_index, self.it.remote_token),
            index: self.index.into(),
            max_payload: self.shared.max_payload.into(),
            token: self.it.token.into(),
            stamp: self.stamp().0.into(),
            echo: self.it.echo.0.into(),
        }
    }

    pub fn greet(&mut self, kind: Kind, network: &mut impl Network) -> Result<(), SendError> {
        let greeting = self.greeting(kind);
        let outcome = send_greeting(network, &mut self.it.route, &greeting, &self.shared.keys);
        let is_unresolved = matches!(outcome, Err(SendError::Resolving | SendError::NoArpReply));
        self.it.marks.set(Marks::UNRESOLVED, is_unresolved);
        outcome.inspect(|()| self.note_sent())
    }

    /// Serves a peer whose connection is not open.
    #[cold]
    pub fn serve_unopened(&mut self, network: &mut impl Network, engine: &mut impl Engine) {
        let peer = self.peer();
        let is_wanted = || {
            Lane::BOTH.iter().any(|&lane| engine.has_more(peer, lane)) || engine.is_waiting(peer)
        };
        if self.it.state == State::Idle && is_wanted() {
            if self.shared.max_payload < SHORTEST_LIMIT {
                return self.fail(Failure::Mtu, engine);
            } else if network.address(self.it.route.socket()) == self.it.route.address() {
                return self.open_to_self();
            }
            self.start_greeting();
        }
        let kind = match self.it.state {
            _ if self.it.probe_at > self.now() => return,
            State::Greeting => Kind::Hello,
            State::Confirming => Kind::Confirm,
            State::Lingering => return self.repeat_close(network),
            _ => return,
        };
        match self.back_off(None) {
            // The timer tries again, whatever stops this one.
            Ok(()) => _ = self.greet(kind, network),
            Err(why) => self.fail(why, engine),
        }
    }
}
