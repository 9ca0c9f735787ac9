//! The builds that can be copied to a host, each for one architecture.

use std::{fs, path::Path};

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;

use crate::daemon::Usage;

/// An ELF header's machine and class, with what `uname -m` starts with on a host that runs it.
const MACHINES: [(u16, u8, &[&str]); 8] = [
    (62, 2, &["x86_64", "amd64"]),
    (183, 2, &["aarch64", "arm64"]),
    (40, 1, &["armv"]),
    (3, 1, &["i686", "i586", "i386"]),
    (243, 2, &["riscv64"]),
    (21, 2, &["ppc64le"]),
    (22, 2, &["s390x"]),
    (258, 2, &["loongarch64"]),
];

pub struct Binary {
    pub bytes: Bytes,
    /// In hex, as `sha256sum` prints it.
    pub sha256: String,
    machines: &'static [&'static str],
}

impl Binary {
    pub fn read(path: &Path) -> Result<Self, Usage> {
        let refuse = |fault: &str| Usage(format!("--binary: {} {fault}", path.display()));
        let bytes = fs::read(path).map_err(|error| refuse(&format!("cannot be read: {error}")))?;
        let machines = machines(&bytes).ok_or_else(|| refuse("is not a Linux program; give a build of this one"))?;
        let sha256 = digest(&SHA256, &bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { bytes: bytes.into(), sha256, machines })
    }

    pub fn architecture(&self) -> &'static str {
        self.machines[0]
    }

    pub fn runs_on(&self, machine: &str) -> bool {
        self.machines.iter().any(|start| machine.starts_with(start))
    }
}

fn machines(bytes: &[u8]) -> Option<&'static [&'static str]> {
    let header = bytes.first_chunk::<20>().filter(|header| header.starts_with(b"\x7fELF"))?;
    let (class, is_big_endian, machine) = (header[4], header[5] == 2, [header[18], header[19]]);
    let machine = if is_big_endian { u16::from_be_bytes(machine) } else { u16::from_le_bytes(machine) };
    MACHINES.iter().find(|known| (known.0, known.1) == (machine, class)).map(|known| known.2)
}
