//! A file that holds a build of this program: what it says of itself, read without running it.

mod delta;
mod signature;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    sync::LazyLock,
};

use aws_lc_rs::digest::{Context, SHA256};
use regex::bytes::Regex;

pub use self::{
    delta::{apply_delta, make_delta},
    signature::{Signature, SigningKey, Unsigned, verify},
};
use crate::{limits::MIB, message::content::Digest};

/// Ten times a release build, so that one with debug information fits too.
pub const MAX_BYTES: usize = 256 * MIB;

/// It leads to the file that this process runs, also once that has been replaced or deleted.
pub const OWN_FILE: &str = "/proc/self/exe";

/// Every release since 0.2.0 holds this text, and every later one must: it is how the earlier ones know it.
static MARK: &str =
    concat!("\0clustercontroller build\n", env!("CARGO_PKG_VERSION"), "\n", env!("BUILD_COMMIT"), "\n\0");
const MARK_PATTERN: &str = r"(?-u)\x00clustercontroller build\n([0-9]+\.[0-9]+\.[!-~]{1,60})\n([ -~]{0,64})\n\x00";

/// An ELF header's machine and class, with what `uname -m` starts with on a host that runs it.
const MACHINES: [(u16, u8, &[&str]); 8] = [
    (62, 2, &["x86_64", "amd64"]),
    (183, 2, &["aarch64", "arm64"]),
    (40, 1, &["armv7", "armv"]),
    (3, 1, &["i686", "i586", "i386"]),
    (243, 2, &["riscv64"]),
    (21, 2, &["ppc64le"]),
    (22, 2, &["s390x"]),
    (258, 2, &["loongarch64"]),
];

/// The commit that this program was built from. Reading it from the mark keeps the linker from dropping that.
pub fn commit() -> &'static str {
    std::hint::black_box(MARK).lines().nth(2).unwrap_or_default()
}

#[derive(Clone, Copy)]
pub struct Own {
    pub digest: Digest,
    pub architecture: Architecture,
}

/// `None` where there is no /proc. The first call blocks.
pub fn own() -> Option<Own> {
    static OWN: LazyLock<Option<Own>> = LazyLock::new(|| {
        let mut header = [0; 20];
        File::open(OWN_FILE).ok()?.read_exact(&mut header).ok()?;
        Some(Own { digest: digest_of(Path::new(OWN_FILE)).ok()?, architecture: Architecture::of(&header)? })
    });
    *OWN
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Architecture(&'static [&'static str]);

impl Architecture {
    /// `None` unless the bytes begin a Linux program.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let (machine, class) = (number(bytes.starts_with(b"\x7fELF").then_some(bytes)?, 18, 2)?, bytes[4]);
        MACHINES.iter().find(|known| (u64::from(known.0), known.1) == (machine, class)).map(|known| Self(known.2))
    }

    pub fn name(self) -> &'static str {
        self.0[0]
    }

    /// `machine` is what `uname -m` prints.
    pub fn runs_on(self, machine: &str) -> bool {
        self.0.iter().any(|start| machine.starts_with(start))
    }
}

/// A field of the ELF header, in the byte order that the header names.
fn number(bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    let (field, add) = (bytes.get(at..at + length)?.iter(), |sum: u64, byte: &u8| sum << 8 | u64::from(*byte));
    Some(if bytes[5] == 2 { field.fold(0, add) } else { field.rev().fold(0, add) })
}

/// The table of sections comes last in a file, so a download that broke off lacks some of it.
fn is_whole(bytes: &[u8]) -> Option<bool> {
    let (offset, sizes) = if bytes[4] == 2 { (number(bytes, 40, 8)?, 58) } else { (number(bytes, 32, 4)?, 46) };
    Some(offset.checked_add(number(bytes, sizes, 2)? * number(bytes, sizes + 2, 2)?)? <= bytes.len() as u64)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub architecture: Architecture,
    pub version: String,
    pub commit: String,
}

/// Each reads on from the name of a file.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NotABuild {
    #[error("is not a Linux program; give a build of clustercontroller, unpacked")]
    NotAProgram,
    #[error("is cut short; copy or download it again")]
    CutShort,
    #[error(
        "is no build of clustercontroller 0.2.0 or later; give one, as a site with an earlier release could never be \
         upgraded again"
    )]
    Unmarked,
    #[error("is larger than {} MiB; give a release build", MAX_BYTES / MIB)]
    TooLarge,
}

pub fn describe(bytes: &[u8]) -> Result<Description, NotABuild> {
    let architecture = Architecture::of(bytes).ok_or(NotABuild::NotAProgram)?;
    if is_whole(bytes) != Some(true) {
        return Err(NotABuild::CutShort);
    }
    let mark = Regex::new(MARK_PATTERN).expect("the pattern is well formed").captures(bytes);
    let [version, commit] = mark.ok_or(NotABuild::Unmarked)?.extract().1.map(|it| String::from_utf8_lossy(it).into());
    Ok(Description { architecture, version, commit })
}

/// Blocks. It holds little of the file in memory at a time.
pub fn digest_of(path: &Path) -> io::Result<Digest> {
    struct Hasher(Context);
    impl io::Write for Hasher {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.update(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut hasher = Hasher(Context::new(&SHA256));
    io::copy(&mut io::BufReader::with_capacity(64 * 1024, File::open(path)?), &mut hasher)?;
    Ok(hasher.0.finish().into())
}
