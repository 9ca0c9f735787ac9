//! The body of an answer while it arrives and waits for its reader: in memory, and on disk once its user's share of the
//! memory is full. So no body waits for another's site or reader.

use std::{io, path::Path};

use bytes::Bytes;
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt},
};

use crate::{
    admission::{Owner, Permit},
    fleet::Budgets,
    limits::KIB,
    message::{Code, Reason},
};

const READ_BYTES: usize = 256 * KIB;

/// A complete body: `start`, and then what the file holds.
#[derive(Default)]
pub struct Spool {
    start: Bytes,
    /// With the permits for its unread bytes, and for the file itself.
    file: Option<Box<(File, Permit, Permit)>>,
    is_text: bool,
}

impl From<Bytes> for Spool {
    fn from(start: Bytes) -> Self {
        Self { is_text: str::from_utf8(&start).is_ok(), start, file: None }
    }
}

fn disk_failed(error: io::Error) -> Reason {
    Reason::new(Code::STORAGE, format!("the root cannot keep the answer on its disk: {error}; free some space there"))
}

impl Spool {
    pub fn len(&self) -> usize {
        self.start.len() + self.file.as_ref().map_or(0, |file| file.1.amount())
    }

    /// Whether the whole body is UTF-8.
    pub fn is_text(&self) -> bool {
        self.is_text
    }

    /// Takes the next part, which is empty only at the end. A part may end inside a character.
    pub async fn read(&mut self) -> Result<Bytes, Reason> {
        let Some((file, unread, _)) = self.file.as_deref_mut().filter(|_| self.start.is_empty()) else {
            return Ok(std::mem::take(&mut self.start));
        };
        let mut part = vec![0; unread.amount().min(READ_BYTES)];
        file.read_exact(&mut part).await.map_err(disk_failed)?;
        unread.shrink(part.len());
        Ok(part.into())
    }

    /// The whole body in memory, if it has at most `limit` bytes.
    pub async fn into_bytes(mut self, limit: usize) -> Result<Bytes, Reason> {
        if self.len() > limit {
            let limit = bytesize::ByteSize(limit as u64);
            return Err(Reason::new(Code::TOO_LARGE, format!("the answer is over the limit of {limit}; ask for less")));
        }
        let mut bytes = Vec::with_capacity(self.len());
        while self.len() > 0 {
            bytes.extend_from_slice(&self.read().await?);
        }
        Ok(bytes.into())
    }
}

pub struct SpoolWriter<'a> {
    budgets: &'a Budgets,
    owner: &'a Owner,
    folder: &'a Path,
    start: Vec<u8>,
    memory: Permit,
    file: Option<File>,
    disk: Permit,
    descriptor: Permit,
    /// The bytes of a character that the last chunk cut. `None` once the body is known not to be UTF-8.
    cut_character: Option<Vec<u8>>,
}

impl<'a> SpoolWriter<'a> {
    pub fn new(budgets: &'a Budgets, owner: &'a Owner, folder: &'a Path) -> Self {
        let (memory, disk) =
            (budgets.answers_in_memory.empty_permit(owner), budgets.answers_on_disk.empty_permit(owner));
        Self {
            budgets,
            owner,
            folder,
            start: Vec::new(),
            memory,
            file: None,
            disk,
            descriptor: budgets.answer_files.empty_permit(owner),
            cut_character: Some(Vec::new()),
        }
    }

    pub fn len(&self) -> usize {
        self.start.len() + self.disk.amount()
    }

    pub async fn write(&mut self, chunk: &[u8]) -> Result<(), Reason> {
        self.cut_character = self.cut_character.take().and_then(|cut| {
            let joined = (!cut.is_empty()).then(|| [&cut, chunk].concat());
            let bytes = joined.as_deref().unwrap_or(chunk);
            let error = str::from_utf8(bytes).err();
            error.map_or(Some(Vec::new()), |it| it.error_len().is_none().then(|| bytes[it.valid_up_to()..].to_vec()))
        });
        if self.file.is_none() && self.memory.try_grow(chunk.len()).is_ok() {
            self.start.extend_from_slice(chunk);
            return Ok(());
        }
        self.descriptor.try_grow(usize::from(self.file.is_none()))?;
        self.disk.try_grow(chunk.len())?;
        let file = match &mut self.file {
            Some(file) => file,
            // It has no name, so it is gone when it is closed, also after a crash.
            none => none.insert(tempfile::tempfile_in(self.folder).map_err(disk_failed)?.into()),
        };
        let _permit = self.budgets.disk_writes.acquire(self.owner, 1).await;
        file.write_all(chunk).await.and(file.flush().await).map_err(disk_failed)
    }

    pub async fn finish(mut self) -> Result<Spool, Reason> {
        if let Some(file) = &mut self.file {
            file.rewind().await.map_err(disk_failed)?;
        }
        let (file, is_text) = (
            self.file.map(|file| Box::new((file, self.disk, self.descriptor))),
            self.cut_character.is_some_and(|cut| cut.is_empty()),
        );
        Ok(Spool { start: self.memory.attach_to(self.start.into()), file, is_text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::Budget;

    #[tokio::test]
    async fn a_body_comes_back_whole_wherever_it_is_cut_and_spilled() {
        let (folder, owner) = (tempfile::tempdir().unwrap(), Owner::user("ann"));
        let budgets = Budgets { answers_in_memory: Budget::bytes("", 10), ..Budgets::new(Default::default()) };
        let text = "a\u{1f980}\u{e9}".repeat(5).into_bytes();
        for body in [text.clone(), text[..text.len() - 1].to_vec(), [&text[..], b"\xffa"].concat(), b"short".to_vec()] {
            for size in 1..12 {
                let mut writer = SpoolWriter::new(&budgets, &owner, folder.path());
                for chunk in body.chunks(size) {
                    writer.write(chunk).await.unwrap();
                }
                let spool = writer.finish().await.unwrap();
                assert_eq!((spool.is_text(), spool.file.is_some()), (str::from_utf8(&body).is_ok(), body.len() > 10));
                assert_eq!(spool.into_bytes(100).await.unwrap(), body);
                assert_eq!((budgets.answers_in_memory.used(), budgets.answers_on_disk.used()), (0, 0));
            }
        }
    }
}
