//! Keeps the start and the end of an output of any length, which is where a command says what it does and why it
//! failed.

use std::collections::VecDeque;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{limits::KIB, message::task::MAX_KEPT_ANSWER_BYTES};

const HEAD_BYTES: usize = 16 * KIB;
const TAIL_BYTES: usize = 64 * KIB;

// JSON takes up to six bytes for one, and a queued task must keep the answer, with its two outputs, whole.
const _: () = assert!(2 * 6 * (HEAD_BYTES + TAIL_BYTES) + KIB < MAX_KEPT_ANSWER_BYTES);

#[derive(Default)]
pub struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: u64,
}

impl Output {
    /// Reads to the end. Dropping the future loses nothing that was read.
    pub async fn fill(&mut self, source: Option<impl AsyncRead + Unpin>) {
        let Some(mut source) = source else { return };
        let mut buffer = vec![0; 16 * KIB];
        while let Ok(length @ 1..) = source.read(&mut buffer).await {
            self.add(&buffer[..length]);
            // A command that floods its output must not hold up the links, which share this thread.
            tokio::task::yield_now().await;
        }
    }

    fn add(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
        self.left_out += excess as u64;
    }

    pub fn is_truncated(&self) -> bool {
        self.left_out > 0
    }

    pub fn into_text(mut self) -> String {
        if self.is_truncated() {
            self.head.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(text: &str) -> String {
        let mut output = Output::default();
        text.as_bytes().chunks(1000).for_each(|chunk| output.add(chunk));
        output.into_text()
    }

    #[test]
    fn only_the_middle_of_too_long_an_output_is_lost() {
        let fits = format!("x{}y", "é".repeat((HEAD_BYTES + TAIL_BYTES) / 2 - 1));
        assert!(kept(&fits) == fits);
        let (head, tail) = ("h".repeat(HEAD_BYTES), "t".repeat(TAIL_BYTES));
        assert!(kept(&format!("{head}middle{tail}")) == format!("{head}\n[6 bytes left out]\n{tail}"));
    }
}
