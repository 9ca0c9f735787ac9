//! The hours of the week in which a cluster may start a revision.

use std::{fmt, str::FromStr};

use jiff::civil::{DateTime, Time};
use serde::{Deserialize, Serialize};

use crate::text;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Such as `Mon-Fri 02:00-05:00`. One that crosses midnight belongs to the day on which it opens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Window {
    text: String,
    days: [bool; 7],
    opens: Time,
    closes: Time,
}

impl Window {
    /// `local` is the time on the cluster's own clocks.
    pub fn is_open(&self, local: DateTime) -> bool {
        let (today, time) = (local.weekday().to_monday_zero_offset() as usize, local.time());
        if self.opens < self.closes {
            return self.days[today] && (self.opens..self.closes).contains(&time);
        }
        (self.days[today] && time >= self.opens) || (self.days[(today + 6) % 7] && time < self.closes)
    }
}

fn day(name: &str) -> Option<usize> {
    let name = name.trim().to_ascii_lowercase();
    DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name))
}

fn days(list: &str) -> Option<[bool; 7]> {
    let mut days = [list.is_empty(); 7];
    for range in list.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|step| days[(first + step) % 7] = true);
    }
    Some(days)
}

fn time(clock: &str) -> Option<Time> {
    match clock.trim().split_once(':')? {
        ("24", "00") => Some(Time::midnight()),
        (hour, minute) if minute.len() == 2 => Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok(),
        _ => None,
    }
}

impl FromStr for Window {
    type Err = String;

    fn from_str(window: &str) -> Result<Self, String> {
        let parse = || {
            let (list, hours) = window.split_at(window.find(|c: char| c.is_ascii_digit())?);
            let (opens, closes) = hours.split_once('-')?;
            let text = text::line(window.trim());
            Some(Self { text, days: days(list.trim())?, opens: time(opens)?, closes: time(closes)? })
        };
        parse().ok_or_else(|| {
            let examples = "'Mon-Fri 02:00-05:00', 'Sat,Sun 22:00-06:00' or, for every day, '02:00-05:00'";
            format!("\"{}\" is not a window; write it as {examples}", text::line(window))
        })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

text::stored_as_text!(Window);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_that_crosses_midnight_belongs_to_the_day_on_which_it_opens() {
        // The first of January 2024 was a Monday.
        for (window, day, hour, is_open) in [
            ("Mon-Fri 02:00-05:00", 1, 2, true),
            ("Mon-Fri 02:00-05:00", 1, 5, false),
            ("Mon-Fri 02:00-05:00", 6, 3, false),
            ("fri 22:00-06:00", 6, 5, true),
            ("fri 22:00-06:00", 5, 5, false),
            ("Sunday 22:00-06:00", 1, 5, true),
            ("Sat-Mon,Wed 0:00-24:00", 1, 23, true),
            ("Sat-Mon,Wed 0:00-24:00", 2, 0, false),
            ("23:00 - 01:00", 4, 0, true),
        ] {
            let local = jiff::civil::datetime(2024, 1, day, hour, 0, 0, 0);
            assert_eq!(window.parse::<Window>().unwrap().is_open(local), is_open, "{window} at {local}");
        }
        for bad in ["", "Mon", "M 02:00-05:00", "Mon 2-5", "Mon 25:00-26:00", "Mon 02:0-05:00", "02:00-05:00 Mon"] {
            assert!(bad.parse::<Window>().is_err(), "{bad}");
        }
    }
}
