use std::io::{self, Read, Write};

use flate2::{Compression, Crc, GzBuilder, read::GzDecoder};

use super::{
    deflate::{MAX_BLOCKS, Reader, Writer},
    encoder::{ENCODERS, Encoder, Window},
    *,
};
use crate::{limits::KIB, testing::random_bytes};

/// Has a generator of its own, since the golden values must outlive any version of fastrand.
fn prose(mut seed: u64, bytes: usize) -> Vec<u8> {
    let mut text = Vec::new();
    while text.len() < bytes {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let (word, size) = ((seed >> 40) % (2 << ((seed >> 32) % 11)), (seed >> 20) as usize % 300);
        match text.len().checked_sub(1 + (seed >> 16) as usize % 40_000) {
            Some(from) if seed >> 56 == 0 && from + size < text.len() => text.extend_from_within(from..from + size),
            _ => write!(text, "{:x} ", word.pow(3)).unwrap(),
        }
    }
    text.truncate(bytes);
    text
}

fn archive(files: impl Iterator<Item = u64>, mtime: u64) -> Vec<u8> {
    let mut tar = Vec::new();
    for file in files {
        let mut header = format!("{file:\0<124}{:011o}\0{mtime:011o}\0{:8}{:\0<101}{:\0<255}", 512, "", 0, "ustar");
        let sum: u32 = header.bytes().map(u32::from).sum();
        header.replace_range(148..155, &format!("{sum:06o}\0"));
        tar.extend([header.into_bytes(), random_bytes(file, 512)].concat());
    }
    tar
}

fn gzipped(text: &[u8], level: u32) -> Vec<u8> {
    let builder = GzBuilder::new().filename("layer.tar").comment("comment").extra(*b"extra");
    let mut encoder = builder.write(Vec::new(), Compression::new(level));
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn crc(bytes: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum()
}

fn scratch() -> Scratch {
    Scratch { dir: std::env::temp_dir(), max_bytes: 8 * SEGMENT_BYTES as u64 }
}

fn patch_of(base: &[u8], target: &[u8]) -> Result<Vec<u8>, Error> {
    let mut patch = Vec::new();
    diff(base, target, &mut patch, u64::MAX, u64::MAX, &scratch()).map(|()| patch)
}

fn rebuilt(base: &[u8], patch: &[u8], bytes: usize) -> Result<Vec<u8>, Error> {
    let mut target = Vec::new();
    let result = rebuild(base, patch, &mut target, bytes as u64, &scratch());
    assert!(target.len() <= bytes);
    result.map(|()| target)
}

#[track_caller]
fn round_trip(base: &[u8], target: &[u8]) -> Vec<u8> {
    let patch = patch_of(base, target).unwrap();
    assert!(rebuilt(base, &patch, target.len()).unwrap() == target);
    patch
}

/// Each patch was made from what the real encoder wrote for the base's own text, and is small only if the model fits.
#[test]
fn golden_patches_give_what_the_real_encoders_wrote() {
    let base = prose(1, 100 * KIB);
    let golden: [(&[u8], _, _); _] = [
        (include_bytes!("../../tests/layer-patches/go-1.bin"), 40927, 0xeb756bf1),
        (include_bytes!("../../tests/layer-patches/go-6.bin"), 34714, 0x0e9ca02f),
        (include_bytes!("../../tests/layer-patches/gnu-6.bin"), 35494, 0x8fa944e3),
        (include_bytes!("../../tests/layer-patches/klauspost-1.bin"), 37861, 0xf3bfac12),
        (include_bytes!("../../tests/layer-patches/klauspost-6.bin"), 35104, 0x7f201f51),
        (include_bytes!("../../tests/layer-patches/pgzip.bin"), 35566, 0x4d54a0dd),
    ];
    for (patch, bytes, sum) in golden {
        let (target, mut text) = (rebuilt(&base, patch, bytes).unwrap(), Vec::new());
        GzDecoder::new(&target[..]).read_to_end(&mut text).unwrap();
        assert!(text == base && crc(&target) == sum);
        assert!(round_trip(&base, &target).len() < bytes / 100);
    }
}

/// If this fails, sites of an earlier release would rebuild another layer. Undo the change, or raise `VERSION`.
#[test]
fn predictions_never_change() {
    let mut window = Window::default();
    window.push(&prose(2, 200 * KIB));
    Encoder::Klauspost1.finish(&mut window);
    window.push(
        &[
            prose(3, 30 * KIB),
            (0..2048u32).map(|at| (at.wrapping_pow(5) >> 24) as u8).collect(),
            vec![0; 30 * KIB + 21],
            prose(3, 4 * KIB),
        ]
        .concat(),
    );
    let mut bytes = Vec::new();
    for it in ENCODERS.iter().flat_map(|encoder| encoder.predict(&window)) {
        bytes.extend(it.at.to_le_bytes().into_iter().chain(it.length.to_le_bytes()).chain(it.distance.to_le_bytes()));
    }
    assert_eq!((VERSION, crc(&bytes)), (1, 2_725_156_696));
}

#[test]
fn new_times_and_moved_files_cost_little() {
    let base = archive(0..4000, 1_700_000_000);
    let target = archive([9000].into_iter().chain(3300..4000).chain(5..600), 1_712_345_678);
    let patch = round_trip(&gzipped(&base, 0), &target);
    assert!(patch.len() < 2 * KIB, "{}", patch.len());
    assert_eq!(patch_of(&zstd::encode_all(&base[..], 1).unwrap(), &target).unwrap(), patch);
}

#[test]
fn an_encoder_without_a_model_is_rebuilt_too() {
    let text = [prose(4, 10 * KIB), random_bytes(4, 40 * KIB), vec![7; 3 * KIB]].concat();
    for (bytes, level) in [(0, 6), (1, 6), (40, 1), (text.len(), 0), (text.len(), 1), (text.len(), 9)] {
        round_trip(&[], &gzipped(&text[..bytes], level));
    }
    round_trip(&text, &[]);
}

#[test]
fn matches_and_blocks_may_cross_the_end_of_a_segment() {
    for (bytes, level) in [(SEGMENT_BYTES, 6), (SEGMENT_BYTES + 9, 6), (SEGMENT_BYTES + 9, 0)] {
        let layer = gzipped(&vec![0; bytes], level);
        let stream = &layer[gzip::read_header(&layer[..]).unwrap().len()..layer.len() - gzip::TRAILER_BYTES];
        let (mut reader, mut writer, mut input) = (Reader::default(), Writer::default(), stream);
        let segments = [(); 2].map(|()| reader.read_segment(&mut input).unwrap());
        assert!(segments.map(|(text, tokens)| writer.write_segment(&text, &tokens).unwrap()).concat() == stream);
    }
    round_trip(&[], &gzipped(&vec![0; SEGMENT_BYTES + 700], 6));
}

#[test]
fn what_cannot_be_rebuilt_is_refused() {
    let member = gzipped(b"text", 6);
    let empty_blocks = [&gzip::read_header(&member[..]).unwrap()[..], &[0, 0, 0, 255, 255].repeat(MAX_BLOCKS + 1)];
    for target in [zstd::encode_all(&b"text"[..], 1).unwrap(), member.repeat(2), empty_blocks.concat()] {
        assert!(matches!(patch_of(&[], &target), Err(Error::Unsupported(_))));
    }
}

#[test]
fn limits_stop_endless_input() {
    let small = Scratch { max_bytes: 1000, ..scratch() };
    assert!(matches!(
        diff(io::repeat(0), io::empty(), io::sink(), 99, u64::MAX, &small),
        Err(Error::ScratchFull(1000))
    ));
    let mut patch = Vec::new();
    assert!(matches!(diff(io::empty(), io::repeat(0), &mut patch, 99, u64::MAX, &small), Err(Error::PatchTooLarge)));
    assert!(patch.len() <= 99);
    // Zeros add almost nothing to a patch.
    for (base, target) in [(u64::MAX, 0), (0, u64::MAX)] {
        let [base, target] = [base, target].map(|bytes| io::repeat(0).take(bytes));
        let endless = diff(base, target, io::sink(), u64::MAX, 2 * SEGMENT_BYTES as u64, &scratch());
        assert!(matches!(endless, Err(Error::Unsupported(cause)) if cause.ends_with("expands too far")));
    }
}

#[test]
fn a_patch_needs_its_own_base_size_and_version() {
    let text = prose(5, 4 * KIB);
    let patch = round_trip(&text, &text);
    assert!(matches!(rebuilt(&prose(6, 4 * KIB), &patch, text.len()), Err(Error::Damaged(_))));
    assert!(matches!(rebuilt(&text, &patch, text.len() - 1), Err(Error::WrongSize)));
    assert!(matches!(rebuilt(&text, &patch, text.len() + 1), Err(Error::WrongSize)));
    assert!(matches!(rebuilt(&text, &[2], 0), Err(Error::Version(2))));
    assert!((0..patch.len()).all(|end| rebuilt(&text, &patch[..end], text.len()).is_err()));
}

/// A checksum keeps damage in a patch from its recipes, so this changes one directly.
#[test]
fn a_forged_recipe_causes_no_panic() {
    let layer = gzipped(&prose(7, KIB), 1);
    let mut input = &layer[..];
    gzip::read_header(&mut input).unwrap();
    let (text, tokens) = Reader::default().read_segment(&mut input).unwrap();
    let (recipe, mut random) = (Recipes::default().encode(&text, &tokens), fastrand::Rng::with_seed(7));
    for _ in 0..500 {
        let mut forged = recipe.clone();
        forged[random.usize(..recipe.len())] = random.u8(..);
        _ = Recipes::default().decode(&text, &forged).and_then(|it| Writer::default().write_segment(&text, &it));
    }
}
