//! Opening a connection: `Hello`, `Welcome`, `Confirm`, `Ready`.
//!
//! Each side gives the other a token to show in every packet. The passive side's is a cookie, so it
//! keeps nothing, and gives up no connection, until a `Confirm` proves that the `Hello` was fresh.
//!
//! A side that has sent its own `Confirm` may have had it accepted, so it gives way to another only
//! on word that it was not. A `Confirm` alone is no such word: its sender may have died since. For
//! the same reason the passive side sends no fragment until the caller has answered its `Ready`.

use barewire_net::datagram::{Network, Route, SendError};
use barewire_port::DropReason;
use zerocopy::IntoBytes;

use super::clock::{Span, Tick};
use super::congestion::Window;
use super::connection::{Marks, Session, State};
use super::path::SHORTEST_LIMIT;
use super::wire::{self, Greeting, Kind, Packet, Prefix, Reason, Reset, Signed, VERSION};
use super::{Directory, Reliable, Shared};
use crate::admission::{Credentials, Life, Secret};
use crate::link::{Engine, Failure, Lane, PeerId};

/// How long a call waits for the next hop to answer ARP.
const ARP_LIMIT: Span = Span::micros(8_000_000);
/// How long a call may go unanswered before that is logged.
const LOG_AFTER: Span = Span::micros(5_000_000);

/// A packet that belongs to no connection.
pub(super) enum Answer {
    Greeting(Signed),
    Reset(Reset),
}

impl Shared<'_> {
    fn credentials(&self, route: &Route) -> &Credentials {
        &self.credentials[usize::from(route.socket().0)]
    }

    /// Adds the proofs to a greeting that goes along `route`, to a peer whose address has `secret`.
    fn sign(&self, route: &Route, greeting: Greeting, secret: Secret) -> Signed {
        let job_proof = self.credentials(route).job_key.prove(greeting.as_bytes()).into();
        Signed { greeting, job_proof, secret_proof: secret.prove(greeting.as_bytes()).into() }
    }

    /// Any that is not sent is asked for again.
    #[inline]
    pub(super) fn send_answers(&mut self, network: &mut impl Network) {
        while let Some((mut route, answer)) = self.answers.pop_front() {
            let bytes = match &answer {
                Answer::Greeting(greeting) => greeting.as_bytes(),
                Answer::Reset(reset) => reset.as_bytes(),
            };
            let outcome = wire::send(network, &mut route, &[bytes]);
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
        let greeting = self.vet(from, packet).map_err(|reason| {
            if kind == Some(Kind::Hello) {
                self.shared.reset(from, 0, packet.prefix.token.get(), reason);
            }
            if reason == Reason::Violation { DropReason::Violation } else { DropReason::Refused }
        })?;
        match kind.ok_or(DropReason::Violation)? {
            Kind::Hello => self.receive_hello(from, greeting, engine),
            Kind::Confirm => self.receive_confirm(from, greeting, engine),
            kind => self
                .session(PeerId(greeting.prefix.index.get().into()))
                .filter(|session| session.it.is_named(from, greeting.prefix.token.get()))
                .ok_or(DropReason::Stale)?
                .receive_answer(kind, from, greeting, engine),
        }
    }

    /// The greeting in `packet`, if its sender is one that we can talk to.
    fn vet<'a>(&self, from: &Route, packet: &Packet<'a>) -> Result<&'a Greeting, Reason> {
        if packet.prefix.version != VERSION {
            return Err(Reason::Version);
        }
        let Ok((Signed { greeting, job_proof, secret_proof }, [])) = packet.split() else {
            return Err(Reason::Violation);
        };
        let (ours, bytes) = (self.shared.credentials(from), greeting.as_bytes());
        let is_call = matches!(packet.kind(), Some(Kind::Hello | Kind::Confirm));
        if job_proof.get() != ours.job_key.prove(bytes) {
            Err(Reason::JobKey)
        } else if is_call && !ours.admits(bytes, secret_proof.get()) {
            Err(Reason::Secret)
        } else if greeting.max_payload.get().min(self.shared.max_payload) < SHORTEST_LIMIT {
            Err(Reason::Mtu)
        } else {
            Ok(greeting)
        }
    }

    fn cookie(&self, from: &Route, greeting: &Greeting, known: Option<PeerId>) -> u32 {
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
            life: self.shared.credentials(from).secret.life().to_bits().into(),
        };
        let welcome = self.shared.sign(from, welcome, Secret::NONE);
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
                    session.insist(confirm, engine);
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
            old.reset(engine);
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
        session.it.marks.insert(Marks::OWES_READY | Marks::UNPROVEN);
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
        engine: &mut impl Engine,
    ) -> Result<(), DropReason> {
        let is_expected =
            engine.callee(self.peer()).life.allows(Life::from_bits(greeting.life.get()));
        match (kind, self.it.state) {
            (Kind::Welcome, State::Greeting) | (Kind::Ready, State::Confirming) if !is_expected => {
                self.fail(Failure::Reset, engine);
            }
            (Kind::Welcome, State::Greeting) => {
                self.take_greeting(from, greeting);
                self.start_step(State::Confirming);
            }
            (Kind::Ready, State::Confirming) if greeting.token == self.it.remote_token => {
                self.take_greeting(from, greeting);
                self.open();
                self.establish(engine);
                // The peer waits for a packet, and there may be no fragment to send.
                self.it.marks.insert(Marks::OWES_ACK | Marks::ACK_IS_DUE);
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
        (it.echo, it.life) = (Tick(greeting.stamp.get()), Life::from_bits(greeting.life.get()));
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
        self.shared.keepalive.include(self.index, self.shared.clock.told());
        self.wake();
    }

    /// Tells the engine of a connection that both ends are known to have.
    #[cold]
    pub fn establish(&mut self, engine: &mut impl Engine) {
        self.it.marks.remove(Marks::UNPROVEN | Marks::TIMED);
        self.shared.statistics.connections += 1;
        engine.opened(self.peer(), self.it.life);
    }

    /// An endpoint that sends to itself has one record, whose lanes feed each other.
    fn open_to_self(&mut self, engine: &mut impl Engine) {
        self.it.life = self.shared.credentials(&self.it.route).secret.life();
        if !engine.callee(self.peer()).life.allows(self.it.life) {
            return self.fail(Failure::Secret, engine);
        }
        self.start_greeting();
        (self.it.remote_index, self.it.agreed_payload) = (self.index, self.shared.max_payload);
        self.it.echo = self.stamp();
        self.open();
        self.establish(engine);
    }

    /// Turns down `rival`, with a `Confirm` of ours that shows its token too.
    fn insist(&mut self, rival: &Greeting, engine: &impl Engine) {
        let mut confirm = Greeting { echo: rival.stamp, ..self.greeting(Kind::Confirm) };
        confirm.prefix.token ^= rival.token;
        let confirm = self.shared.sign(&self.it.route, confirm, engine.callee(self.peer()).secret);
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
            life: self.shared.credentials(&self.it.route).secret.life().to_bits().into(),
        }
    }

    pub fn greet(
        &mut self,
        kind: Kind,
        secret: Secret,
        network: &mut impl Network,
    ) -> Result<(), SendError> {
        let greeting = self.greeting(kind);
        let greeting = self.shared.sign(&self.it.route, greeting, secret);
        let outcome = wire::send(network, &mut self.it.route, &[greeting.as_bytes()]);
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
                return self.open_to_self(engine);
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
        let has_passed =
            |span| self.shared.clock.remaining(self.it.heard_at, Some(span)) == Span::ZERO;
        if self.it.marks.contains(Marks::UNRESOLVED) && has_passed(ARP_LIMIT) {
            return self.fail(Failure::NoArpReply, engine);
        } else if has_passed(LOG_AFTER) && !self.it.marks.contains(Marks::LOGGED) {
            self.it.marks.insert(Marks::LOGGED);
            log::warn!(
                "{} has not answered our call for 5 s; check that it is polling, and that no firewall drops UDP",
                self.it.route.address()
            );
        }
        match self.back_off(None) {
            // The timer tries again, whatever stops this one.
            Ok(()) => _ = self.greet(kind, engine.callee(peer).secret, network),
            Err(why) => self.fail(why, engine),
        }
    }
}
