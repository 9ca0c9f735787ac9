//! One container's log: its past, and then what it goes on to write.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    Search,
    allowance::Allowance,
    api::{self, Run},
    lines::{Line, Lines},
};
use crate::{
    limits::{KIB, MIB},
    message::{
        logs::{Entry, MAX_TAIL, Source},
        stream::Declined,
    },
    text,
};

const MAX_LINE_BYTES: usize = 16 * KIB;
const USUAL_TAIL: u32 = 1000;
const MAX_TAIL_BYTES: usize = 4 * MIB;
/// What a line counts for beside its text.
const LINE_OVERHEAD: usize = 64;
const CUT_INTERVAL: Duration = Duration::from_secs(1);
const REOPEN_PAUSE: Duration = Duration::from_secs(2);

pub struct Container<'a> {
    search: &'a Search,
    source: Source,
    /// The time of the last line that was read, whether or not it matched.
    cursor: Option<Timestamp>,
}

/// One reading of a log.
struct Reading {
    lines: Lines,
    /// The API takes only whole seconds, so it repeats some lines up to this time.
    skipped: Option<Timestamp>,
}

impl<'a> Container<'a> {
    pub fn new(search: &'a Search, source: Source) -> Self {
        let seen = search.api.asked.seen.iter().find(|(known, _)| *known == source);
        Self { search, cursor: seen.and_then(|(_, time)| time.parse().ok()), source }
    }

    async fn open(&self, option: (&str, Option<&str>)) -> Result<Reading, Declined> {
        let since_time = self.cursor.map(|cursor| format!("{cursor:.0}"));
        let since = self.search.api.asked.since_seconds.filter(|_| since_time.is_none());
        let since = since.map(|seconds| {
            seconds.saturating_add(self.search.began.elapsed().as_secs()).clamp(1, u32::MAX.into()).to_string()
        });
        let options = [("sinceTime", since_time.as_deref()), ("sinceSeconds", since.as_deref()), option];
        let lines = Lines::new(self.search.api.log(&self.source, &options).await?, MAX_LINE_BYTES);
        Ok(Reading { lines, skipped: self.cursor })
    }

    /// The line's time and text, if it is new and matches.
    fn take(
        &mut self,
        reading: &mut Reading,
        Line { bytes, cut }: Line,
    ) -> Result<Option<(Timestamp, String)>, Declined> {
        let (start, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b' ').unwrap_or(bytes.len()));
        // What has no time is the kubelet's own word, such as that the log is gone.
        let time = str::from_utf8(start).ok().and_then(|time| time.parse::<Timestamp>().ok());
        let time = time.ok_or_else(|| Declined::new(502, String::from_utf8_lossy(&bytes)))?;
        reading.skipped.take_if(|skipped| time > *skipped);
        if reading.skipped.is_some() {
            return Ok(None);
        }
        self.cursor = self.cursor.max(Some(time));
        let rest = rest.get(1..).unwrap_or_default();
        let rest = rest.strip_suffix(b"\r").unwrap_or(rest);
        let mark = if cut > 0 { format!(" [{cut} more bytes are left out]") } else { String::new() };
        let matches = self.search.grep.as_ref().is_none_or(|grep| grep.is_match(rest));
        Ok(matches.then(|| (time, format!("{}{mark}", String::from_utf8_lossy(rest)))))
    }

    async fn send(&self, time: Timestamp, text: String) {
        self.search.send(&Entry::Line { source: self.source.clone(), time: format!("{time:.9}"), text }).await;
    }

    async fn mark(&self, what: String) {
        self.search.send(&Entry::Cut { text: format!("{}: {what}", self.source) }).await;
    }

    pub async fn send_past(&mut self) {
        let _turn = self.search.readers.acquire().await;
        if self.search.has_room_for_past(0).await
            && let Err(declined) = self.try_send_past().await
        {
            self.search.fail(Some(&self.source), declined).await;
        }
    }

    async fn try_send_past(&mut self) -> Result<(), Declined> {
        let asked = self.search.api.asked.tail;
        let tail = asked.unwrap_or(USUAL_TAIL).min(MAX_TAIL) as usize;
        // One more shows whether there are more, and where to follow from.
        let tail_lines = (self.search.grep.is_none() || tail == 0).then(|| (tail + 1).to_string());
        let mut reading = self.open(("tailLines", tail_lines.as_deref())).await?;
        let (mut kept, mut bytes, mut is_cut) = (VecDeque::new(), 0, false);
        let read = async {
            let broken = |error| Declined::new(502, format!("the log broke off: {}", text::causes(&error)));
            while let Some(line) =
                timeout(api::DEADLINE, reading.lines.next()).await.map_err(|_| api::late())?.map_err(broken)?
            {
                let Some((time, text)) = self.take(&mut reading, line)? else { continue };
                bytes += text.len() + LINE_OVERHEAD;
                kept.push_back((time, text));
                while kept.len() > tail || bytes > MAX_TAIL_BYTES {
                    is_cut |= asked.is_none() || kept.len() <= tail;
                    bytes -= kept.pop_front().map_or(0, |(_, text)| text.len() + LINE_OVERHEAD);
                }
            }
            Ok(())
        };
        let read = read.await;
        if self.search.has_room_for_past(bytes).await {
            if is_cut {
                self.mark(format!("only the last {} lines are shown; see --tail, --since and --grep", kept.len()))
                    .await;
            }
            for (time, text) in kept {
                self.send(time, text).await;
            }
        }
        read
    }

    /// Goes on through restarts, until the pod is gone. `is_old` says that it was there when the search began.
    pub async fn follow(mut self, mut run: watch::Receiver<Run>, is_old: bool) {
        let mut current = run.borrow_and_update().clone();
        if is_old {
            self.send_past().await;
            if !self.search.has_room_for_past(0).await {
                self.cursor = self.cursor.or(Some(Timestamp::now()));
            }
        }
        let (mut allowance, mut is_read, mut has_failed) = (Allowance::of(1), is_old && !current.is_running, false);
        loop {
            if !is_read {
                let _slot = self.search.slot_to_follow().await;
                match self.send_new(&mut allowance).await {
                    // Its pod has just been deleted.
                    Err(declined) if declined.code == 404 => {}
                    Err(declined) if !std::mem::replace(&mut has_failed, true) => {
                        self.search.fail(Some(&self.source), declined).await
                    }
                    sent => has_failed = sent.is_err(),
                }
            }
            // The API server or the kubelet may end a stream while the container goes on.
            tokio::select! {
                changed = run.changed() => if changed.is_err() { return },
                () = sleep(REOPEN_PAUSE), if current.is_running => {}
            }
            (current, is_read) = (run.borrow_and_update().clone(), false);
        }
    }

    async fn send_new(&mut self, allowance: &mut Allowance) -> Result<(), Declined> {
        let mut reading = self.open(("follow", Some("true"))).await?;
        // Since when lines are dropped, and how many.
        let mut dropped = None::<(Instant, u64)>;
        loop {
            let line = tokio::select! {
                biased;
                () = tokio::time::sleep_until(dropped.map_or(self.search.began, |(since, _)| since + CUT_INTERVAL)), if dropped.is_some() => {
                    self.mark_dropped(dropped.take()).await;
                    continue;
                }
                line = reading.lines.next() => line,
            };
            // Whatever ends the stream, the next one goes on from the cursor.
            let Ok(Some(Ok(taken))) = line.map(|line| line.map(|line| self.take(&mut reading, line))) else { break };
            let Some((time, text)) = taken else { continue };
            let cost = text.len() + LINE_OVERHEAD;
            if dropped.is_some() || !allowance.try_spend(cost) || !self.search.allowance.lock().try_spend(cost) {
                dropped.get_or_insert((Instant::now(), 0)).1 += 1;
            } else {
                self.send(time, text).await;
            }
        }
        self.mark_dropped(dropped).await;
        Ok(())
    }

    async fn mark_dropped(&self, dropped: Option<(Instant, u64)>) {
        if let Some((_, count)) = dropped {
            self.mark(format!("{count} lines are left out, as they came too fast; narrow them with --grep")).await;
        }
    }
}
