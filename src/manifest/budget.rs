//! Bounds the memory that parsing takes. Bytes alone do not: aliases multiply them, and `[[],[]]` is mostly overhead.

use super::MAX_BYTES;
use crate::limits::MIB;

/// Fields and list items in all of an app. Real objects of the largest size have under half as many.
const MAX_VALUES: usize = 2_000_000;

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub values: usize,
    /// Of the text that YAML's anchors and aliases copy.
    pub bytes: usize,
}

/// What has been spent.
#[derive(Default)]
pub struct Budget(Size);

impl Budget {
    pub fn spend(&mut self, size: Size) -> Result<(), String> {
        self.0.values += size.values;
        self.0.bytes += size.bytes;
        if self.0.values > MAX_VALUES {
            Err(format!("an app has at most {MAX_VALUES} fields and list items, with aliases expanded; split it"))
        } else if self.0.bytes > MAX_BYTES {
            Err(format!("anchors and aliases expand to more than {} MiB; use fewer", MAX_BYTES / MIB))
        } else {
            Ok(())
        }
    }
}
