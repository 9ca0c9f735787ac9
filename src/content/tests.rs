use std::{fs, os::unix::fs::MetadataExt};

use futures::future::BoxFuture;

use super::{format::Encoder, *};
use crate::{
    admission::Owner,
    limits::KIB,
    message::{ClusterName, content::Digest},
    pipe::{Pipe, framed},
    testing::{random_bytes, storage::MemoryStorage},
};

const SECRET: Secret = Secret([1; 32]);

async fn write(content: &Content, bytes: &[u8]) -> Result<ContentRef, Reason> {
    // Only the size decides that the writer leaves the cache's memory alone.
    let mut writer = Writer::new(content.cache(), SECRET, (bytes.len() as u64).max(10 * MIB as u64)).await?;
    writer.write(bytes).await?;
    writer.finish().await
}

async fn read(content: &Content, location: ContentRef, offset: usize) -> Result<Vec<u8>, Reason> {
    content.read(location, offset as u64).try_collect::<Vec<_>>().await.map(|pieces| pieces.concat())
}

/// A parent in this process. With `lies`, its own cache serves wrong bytes.
struct Parent {
    content: Content,
    lies: bool,
}

impl Source for Parent {
    fn peer(&self) -> ClusterName {
        "relay".parse().unwrap()
    }

    fn open(&self, past_peer: bool) -> BoxFuture<'_, Pipe> {
        let (near, far) = Pipe::pair();
        if self.lies && !past_peer {
            far.push(framed(&Ok::<_, Reason>(Bytes::from_static(b"wrong"))));
            far.finish();
        } else {
            tokio::spawn(self.content.clone().serve(far, Owner::FLEET));
        }
        Box::pin(std::future::ready(near))
    }
}

fn child_of(parent: &Content, storage: &MemoryStorage, lies: bool) -> Content {
    let (child, fetching) = storage.content().with_source(Parent { content: parent.clone(), lies });
    tokio::spawn(fetching);
    child
}

#[tokio::test]
async fn content_of_any_size_is_read_back_from_any_offset() {
    let content = MemoryStorage::default().content();
    let full_index = FAN_OUT as usize * PLAIN_BYTES;
    for size in [0, 1, PLAIN_BYTES, PLAIN_BYTES + 1, 3 * PLAIN_BYTES, full_index, full_index + 1] {
        // Noise in a period that no piece shares, which is quick to make.
        let bytes = &random_bytes(size as u64, 65_537).repeat(size / 65_537 + 1)[..size];
        let location = write(&content, bytes).await.unwrap();
        assert_eq!((content.held_bytes(location).await, location.size), (size as u64, size as u64));
        for offset in
            [size.saturating_sub(4 * PLAIN_BYTES), size.saturating_sub(PLAIN_BYTES), size.saturating_sub(1), size]
        {
            assert!(read(&content, location, offset).await.unwrap() == bytes[offset..], "{size} from {offset}");
        }
    }
}

#[test]
fn the_released_pieces_keep_their_bytes() {
    let mut encoder = Encoder::new(SECRET);
    encoder.write(&[b'x'; PLAIN_BYTES + 1]);
    let top = encoder.finish().top;
    assert_eq!(Vec::from_iter(encoder.pieces.iter().map(|(_, piece)| piece.len())), [PIECE_BYTES, 17, 112]);
    assert_eq!(top.digest.to_string(), "cccf34b2771bd98dd8ac6963109541fa954e70e7e17dad3adc00c7f84adbfb25");
    assert_eq!(crate::text::hex(&top.key), "3279c59f0fcb18ea07696b78e10c965b");
}

#[tokio::test]
async fn a_reference_with_a_wrong_size_or_key_is_an_error() {
    let content = MemoryStorage::default().content();
    let good = write(&content, &random_bytes(1, 200 * KIB)).await.unwrap();
    let mut wrong_key = good;
    wrong_key.top.key[0] ^= 1;
    let wrong_sizes = [0, 100, good.size - 1, good.size + 1, 1 << 40, u64::MAX].map(|size| ContentRef { size, ..good });
    for wrong in wrong_sizes.into_iter().chain([wrong_key]) {
        assert_eq!(read(&content, wrong, 0).await.unwrap_err().code, Code::CORRUPT, "{wrong:?}");
    }
}

#[tokio::test]
async fn content_that_expands_past_its_limit_is_refused() {
    let content = MemoryStorage::default().content();
    let bomb = content.publish(SECRET, &vec![0; 64 * MIB]).await.unwrap();
    assert!(bomb.size < PIECE_BYTES as u64);
    assert_eq!(content.load(bomb, MIB).await.unwrap_err().code, Code::TOO_LARGE);
}

#[tokio::test]
async fn a_relay_without_room_passes_each_piece_on_and_fetches_it_once_for_all_its_children() {
    let (root, full) = (MemoryStorage::default().content(), MemoryStorage::default());
    full.0.lock().is_full = true;
    let (relay, bytes) = (child_of(&root, &full, false), random_bytes(2, 3 * MIB));
    let location = write(&root, &bytes).await.unwrap();
    let sites = Vec::from_iter((0..5).map(|_| child_of(&relay, &MemoryStorage::default(), false)));
    for read in futures::future::join_all(sites.iter().map(|site| read(site, location, 0))).await {
        assert!(read.unwrap() == bytes);
    }
    let fetched = |content: &Content| content.cache.metrics().fetched_bytes.get();
    assert_eq!(fetched(&relay), fetched(&sites[0]));
    assert!((location.size..location.size * 101 / 100).contains(&fetched(&relay)));
}

#[tokio::test]
async fn a_relay_that_serves_wrong_bytes_is_named_and_passed_over() {
    let (root, storage, bytes) =
        (MemoryStorage::default().content(), MemoryStorage::default(), random_bytes(3, 100 * KIB));
    let (location, site) = (write(&root, &bytes).await.unwrap(), child_of(&root, &storage, true));
    let refusal = read(&site, location, 0).await.unwrap_err();
    assert!(refusal.to_string().contains("relay served wrong bytes"), "{refusal}");
    assert!(storage.0.lock().by_name.is_empty());
    assert!(read(&site, location, 0).await.unwrap() == bytes);
}

#[tokio::test]
async fn a_memo_is_never_served_to_a_child() {
    let (root, name) = (MemoryStorage::default().content(), Digest([5; 32]));
    root.cache().remember(name, &"a key").await;
    assert_eq!(root.cache().recall::<String>(name).await.unwrap(), "a key");
    let site = child_of(&root, &MemoryStorage::default(), false);
    assert_eq!(Transfer::new(&site).ciphertext(name).await.unwrap_err().code, Code::NOT_FOUND);
}

#[tokio::test]
async fn the_disk_keeps_to_its_size_and_evicts_what_was_used_least_recently() {
    let (dir, limit) = (tempfile::tempdir().unwrap(), 10 * MIB as u64 + 64 * KIB as u64);
    let open = |limit| Content::open(dir.path(), limit, Metrics::default());
    let on_disk = || {
        fs::read_dir(dir.path().join("cache"))
            .unwrap()
            .map(|it| it.unwrap().metadata().unwrap().blocks() * 512)
            .sum::<u64>()
    };
    let content = open(limit);
    let old = write(&content, &random_bytes(1, 4 * MIB)).await.unwrap();
    let unused = write(&content, &random_bytes(2, 4 * MIB)).await.unwrap();
    read(&content, old, 0).await.unwrap();

    // The order of use outlasts the process.
    let content = open(limit);
    let new = write(&content, &random_bytes(3, 4 * MIB)).await.unwrap();
    assert!((limit - MIB as u64..=limit).contains(&on_disk()), "{}", on_disk());
    assert_eq!([content.held_bytes(old).await, content.held_bytes(new).await], [old.size, new.size]);
    assert!(content.held_bytes(unused).await < 3 * MIB as u64);
    let refusal = write(&content, &vec![0; 11 * MIB]).await.unwrap_err();
    assert!(refusal.to_string().contains("raise --cache-size") && content.keep(new).await, "{refusal}");
    let mut endless = Writer::new(content.cache(), SECRET, 0).await.unwrap();
    assert_eq!(endless.write(&vec![0; 11 * MIB]).await.unwrap_err().code, Code::STORAGE);

    fs::remove_dir_all(dir.path().join("cache")).unwrap();
    let again = write(&content, &random_bytes(3, 4 * MIB)).await.unwrap();
    assert!(again == new && content.keep(new).await);
}

#[tokio::test]
async fn pinned_content_outlasts_a_full_cache_and_a_smaller_one_and_the_rest_is_still_passed_on() {
    let (root, dir) = (MemoryStorage::default().content(), tempfile::tempdir().unwrap());
    let open = |limit: usize| {
        let cache = Content::open(dir.path(), limit as u64, Metrics::default());
        let (site, fetching) = cache.with_source(Parent { content: root.clone(), lies: false });
        tokio::spawn(fetching);
        site
    };
    let (kept_bytes, other_bytes) = (random_bytes(1, 2 * MIB), random_bytes(2, 3 * MIB));
    let (kept, other) = (write(&root, &kept_bytes).await.unwrap(), write(&root, &other_bytes).await.unwrap());

    let site = open(3 * MIB);
    let (pin, second_pin) = (site.pin(kept).await.unwrap(), site.pin(kept).await.unwrap());
    // The room is taken before the pieces have come, and only once.
    site.cache().check_room(900 * KIB as u64).await.unwrap();
    let refusal = site.cache().check_room(MIB as u64).await.unwrap_err();
    assert!(refusal.to_string().contains("the images of apps take 2.0 MiB"), "{refusal}");
    site.prefetch(kept).await.unwrap();
    drop(second_pin);
    assert!(read(&site, other, 0).await.unwrap() == other_bytes);
    assert_eq!(site.held_bytes(kept).await, kept.size);
    drop(pin);

    let site = open(MIB);
    let pin = site.local().pin(kept).await.unwrap();
    site.cache().trim();
    assert!(read(&site, other, 0).await.unwrap() == other_bytes);
    assert_eq!(site.cache().store(Digest([7; 32]), Bytes::from_static(b"x")).await.unwrap_err().code, Code::STORAGE);
    assert!(read(&open(MIB).local(), kept, 0).await.unwrap() == kept_bytes);

    drop(pin);
    site.cache().store(Digest([7; 32]), Bytes::from_static(b"x")).await.unwrap();
    assert!(site.held_bytes(kept).await <= MIB as u64);
}
