//! A site's decisions about queued tasks, with no disk and no clock.
//!
//! An attempt starts only with the current ticket, and only once the journal that holds it is saved. One attempt runs
//! at a time. The driver's part, for [`Decision::Start`]: save [`Journal::pages`], run the request, pass what happened
//! to [`Journal::handle_ended`] (or a failed save to [`Journal::handle_declined`]), save again, and reply.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    message::{
        Code, Reason,
        payload::NoAnswer,
        task::{Attempt, Ending, Kept, Order, Reply, Terms, Ticket},
    },
    store::Document,
};

/// Only the last attempt matters to a root in good health. The rest are for one whose state has gone back in time.
pub const MAX_ENTRIES: usize = 128;

/// What is on disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pages {
    /// The highest serial among the entries that were dropped.
    forgotten: u64,
    /// Oldest first.
    entries: VecDeque<Entry>,
    /// Of the last entry's answer. The root stores one result before it sends the next task.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    body: Bytes,
}

impl Document for Pages {
    const NAME: &str = "journal";
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    attempt: Attempt,
    serial: u64,
    state: State,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Started,
    Answered { code: u16, truncated: bool, millis: u64 },
    Unanswered { why: NoAnswer, millis: u64 },
}

fn to_base64<S: Serializer>(body: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(body))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    STANDARD.decode(String::deserialize(deserializer)?).map(Bytes::from).map_err(serde::de::Error::custom)
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Reply(Reply),
    /// An attempt is running. Hand the order in again when it has ended.
    Wait,
    Start,
}

pub struct Journal {
    pages: Pages,
    latest: Ticket,
    /// When the latest ticket was issued, until it is used.
    issued: Option<Instant>,
    running: bool,
}

impl Journal {
    /// `process` must be random, and never come from the disk.
    pub fn new(pages: Pages, process: u64) -> Self {
        Self { pages, latest: Ticket { process, number: 0 }, issued: None, running: false }
    }

    pub fn pages(&self) -> &Pages {
        &self.pages
    }

    pub fn handle_order(&mut self, order: &Order, now: Instant) -> Decision {
        let (Order::Ask(attempt) | Order::Run(attempt, ..)) = order;
        if self.running {
            return Decision::Wait;
        }
        if let Some(ending) = self.recall(attempt) {
            return Decision::Reply(Reply::Ended(ending));
        }
        match order {
            Order::Ask(_) => {
                self.latest.number += 1;
                self.issued = Some(now);
                Decision::Reply(Reply::Ready { ticket: self.latest, forgotten: self.pages.forgotten })
            }
            Order::Run(attempt, terms, _) => self.start(attempt, terms, now),
        }
    }

    fn start(&mut self, attempt: &Attempt, terms: &Terms, now: Instant) -> Decision {
        let Some(issued) = self.issued.take_if(|_| terms.ticket == self.latest) else {
            return Decision::Reply(Reply::AskAgain);
        };
        if now.saturating_duration_since(issued) >= Duration::from_millis(terms.start_within_millis) {
            return Decision::Reply(Reply::Declined(Reason::new(Code::TIMEOUT, "the task reached the site too late")));
        }
        let Pages { forgotten, entries, body } = &mut self.pages;
        if let Some(Entry { state: State::Answered { truncated, .. }, .. }) = entries.back_mut() {
            *truncated |= !std::mem::take(body).is_empty();
        }
        while entries.len() >= MAX_ENTRIES {
            *forgotten = entries.pop_front().map_or(0, |dropped| dropped.serial).max(*forgotten);
        }
        entries.push_back(Entry { attempt: attempt.clone(), serial: terms.serial, state: State::Started });
        self.running = true;
        Decision::Start
    }

    /// The attempt that was started did not run after all.
    pub fn handle_declined(&mut self, reason: Reason) -> Reply {
        if std::mem::take(&mut self.running) {
            self.pages.entries.pop_back();
        }
        Reply::Declined(reason)
    }

    pub fn handle_ended(&mut self, ending: Ending) -> Reply {
        let millis = ending.millis;
        let state = match &ending.result {
            // After a power cut the controller is often up before the API server, and the task must wait for that.
            Err(NoAnswer { may_have_run: false, reason, .. })
                if [Code::DESTINATION, Code::OVERLOADED].contains(&reason.code) =>
            {
                return self.handle_declined(reason.clone());
            }
            Err(why) => State::Unanswered { why: why.clone(), millis },
            Ok(Kept { code, body, truncated }) => {
                self.pages.body = body.clone();
                State::Answered { code: *code, truncated: *truncated, millis }
            }
        };
        if let Some(entry) = self.pages.entries.back_mut().filter(|_| self.running) {
            entry.state = state;
        }
        self.running = false;
        Reply::Ended(ending)
    }

    fn recall(&self, attempt: &Attempt) -> Option<Ending> {
        let (age, entry) = self.pages.entries.iter().rev().enumerate().find(|(_, entry)| entry.attempt == *attempt)?;
        Some(match entry.state.clone() {
            State::Started => {
                let why = NoAnswer::unknown(Code::SHUTDOWN, "the site's controller stopped while the task ran");
                Ending { result: Err(why), millis: 0 }
            }
            State::Answered { code, truncated, millis } => {
                let body = if age == 0 { self.pages.body.clone() } else { Bytes::new() };
                Ending { result: Ok(Kept { code, body, truncated }), millis }
            }
            State::Unanswered { why, millis } => Ending { result: Err(why), millis },
        })
    }
}
