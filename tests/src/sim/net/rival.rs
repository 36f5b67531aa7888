//! A competing TCP flow: CUBIC as RFC 9438 gives it, with perfect SACK and no limit but its window.
//!
//! It shares no code with the link's own congestion control.

use barewire_hal_core::Instant;

const C: f64 = 0.4;
const BETA: f64 = 0.7;
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

pub(super) struct Rival {
    cwnd: f64,
    ssthresh: f64,
    w_max: f64,
    w_est: f64,
    cwnd_prior: f64,
    k: f64,
    epoch: Instant,
    in_flight: u32,
    /// When its cable is next free.
    pub free_at: Instant,
    /// How many of its packets have arrived.
    pub delivered: u64,
}

impl Rival {
    pub fn new(now: Instant) -> Self {
        let (cwnd, ssthresh) = (10.0, f64::INFINITY);
        let [w_max, w_est, cwnd_prior, k] = [0.0; 4];
        Self {
            cwnd,
            ssthresh,
            w_max,
            w_est,
            cwnd_prior,
            k,
            epoch: now,
            in_flight: 0,
            free_at: now,
            delivered: 0,
        }
    }

    /// Counts a packet as sent, if the window has room for one.
    pub fn sends(&mut self) -> bool {
        let has_room = f64::from(self.in_flight + 1) <= self.cwnd;
        self.in_flight += u32::from(has_room);
        has_room
    }

    pub fn on_ack(&mut self, sent_at: Instant, now: Instant) {
        (self.in_flight, self.delivered) = (self.in_flight - 1, self.delivered + 1);
        if sent_at < self.epoch {
            return;
        } else if self.cwnd < self.ssthresh {
            return self.cwnd += 1.0;
        }
        let w_cubic = |t: f64| C * (t - self.k).powi(3) + self.w_max;
        let (t, rtt) = ((now - self.epoch).as_secs_f64(), (now - sent_at).as_secs_f64());
        self.w_est += if self.w_est < self.cwnd_prior { ALPHA } else { 1.0 } / self.cwnd;
        if w_cubic(t) < self.w_est {
            self.cwnd = self.cwnd.max(self.w_est);
        } else {
            self.cwnd +=
                (w_cubic(t + rtt).clamp(self.cwnd, 1.5 * self.cwnd) - self.cwnd) / self.cwnd;
        }
    }

    pub fn on_loss(&mut self, sent_at: Instant, now: Instant) {
        self.in_flight -= 1;
        if sent_at >= self.epoch {
            self.w_max = self.cwnd * if self.cwnd < self.w_max { (1.0 + BETA) / 2.0 } else { 1.0 };
            (self.cwnd_prior, self.cwnd) = (self.cwnd, (self.cwnd * BETA).max(2.0));
            (self.ssthresh, self.w_est, self.epoch) = (self.cwnd, self.cwnd, now);
            self.k = ((self.w_max - self.cwnd).max(0.0) / C).cbrt();
        }
    }
}
