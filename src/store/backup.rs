//! A backup: every record of a store at one moment, in one checksummed file that either kind of store can take.

use bytes::Bytes;

use super::{
    Batch, Store, StoreError,
    checksummed::{self, Format},
};

const FORMAT: Format = Format { kind: "backup", version: 1 };

/// The table and key of a record that a restore adds. While it is there, the tasks may be behind what sites have run.
pub const RESTORED: (&str, &str) = ("meta", "restored");
/// The same for the rollouts, which pause and then delete it.
pub const ROLLOUTS_RESTORED: (&str, &str) = ("meta", "rollouts-restored");

pub async fn encode(store: &dyn Store) -> Result<Vec<u8>, StoreError> {
    let mut bytes = FORMAT.start();
    // Each record is freed as it is written, so that its room can serve again.
    checksummed::append_each(store.export().await?.0, &mut bytes);
    Ok(checksummed::add_checksum(bytes))
}

/// Whether a file that begins with these bytes is meant as a backup, of any version.
pub fn begins(bytes: &[u8]) -> bool {
    bytes.starts_with(b"clustercontroller backup ")
}

/// The batch that writes the backup's records. `place` names the backup in an error.
pub fn decode(bytes: Bytes, place: &str) -> Result<Batch, StoreError> {
    checksummed::decode_each(&FORMAT.open(bytes, place)?, place).map(Batch)
}

/// Makes `records` all that the store holds, in one step.
pub async fn restore(store: &dyn Store, records: Batch) -> Result<(), StoreError> {
    store.claim().await?;
    let mut batch = store.export().await?;
    batch.0.iter_mut().for_each(|change| change.value = None);
    batch.append(records);
    store.write(batch).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::EmbeddedStore;

    #[tokio::test]
    async fn every_cut_and_every_changed_byte_is_refused() {
        let (store, mut batch) = (EmbeddedStore::temporary().await, Batch::default());
        batch.put("t", "k", "value");
        store.write(batch.clone()).await.unwrap();
        let good = encode(&*store).await.unwrap();
        assert!(good.starts_with(b"clustercontroller backup 1\n\x01t\x01k\x01\x05value"));
        assert!(decode(good.clone().into(), "b").unwrap() == batch);
        for at in 0..good.len() {
            let mut changed = good.clone();
            changed[at] ^= 0x40;
            for bad in [changed, good[..at].to_vec()] {
                assert!(matches!(decode(bad.into(), "b"), Err(StoreError::Damaged { .. })), "at {at}");
            }
        }
        let newer = decode(Bytes::from_static(b"clustercontroller backup 2\nanything"), "b");
        assert!(matches!(newer, Err(StoreError::Newer { found: 2, .. })));
    }
}
