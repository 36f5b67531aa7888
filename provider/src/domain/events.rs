//! An event queue's entries. It belongs to a fabric, so several workers may add to it.

use std::collections::VecDeque;
use std::sync::Mutex;

use barewire_progress::Alarm;

use super::hold;
use crate::abi::Context;
use crate::info::Info;

#[derive(Default)]
pub struct Event {
    pub number: u32,
    /// The object that it is about. It is 0 if the application wrote the event, all of which is `data`.
    pub fid: usize,
    pub context: Context,
    /// What a request for a connection comes with.
    pub info: Option<Box<Info>>,
    pub data: Vec<u8>,
    /// 0 unless it is an error.
    pub errno: i32,
    pub reason: i32,
}

#[derive(Default)]
pub struct Events(Mutex<(VecDeque<Event>, Vec<Alarm>)>);

impl Events {
    pub fn push(&self, event: Event) {
        let (events, alarms) = &mut *hold(&self.0);
        events.push_back(event);
        alarms.drain(..).for_each(|it| it.sound());
    }

    /// Runs `work` on the entries, oldest first.
    pub fn with<T>(&self, work: impl FnOnce(&mut VecDeque<Event>) -> T) -> T {
        work(&mut hold(&self.0).0)
    }

    /// Has `alarm` sound at the next entry, unless there is one. Says whether it will.
    pub fn set_alarm(&self, alarm: Alarm) -> bool {
        let (events, alarms) = &mut *hold(&self.0);
        if events.is_empty() && !alarms.contains(&alarm) {
            alarms.push(alarm);
        }
        events.is_empty()
    }

    /// Drops the entries about an object that is closing.
    pub fn discard(&self, fid: usize) {
        self.with(|events| events.retain(|it| it.fid != fid));
    }
}
