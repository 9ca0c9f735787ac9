//! What images cost the links, the registry and the memory of each hop.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use crate::{report::Row, support::*};

const MIB: usize = 1 << 20;
const UPLINK: Pace = Pace { bits_per_second: 20e6, one_way: Duration::from_millis(25) };
/// Real text that any machine with the tests' packages has.
const TEXT: [&str; 3] = ["/usr/include", "/usr/share/perl", "/usr/lib/python3"];

struct Tree {
    registry: Registry,
    root: Controller,
    uplink: Tap,
    _pace: Option<Server>,
    relay: Controller,
}

impl Tree {
    fn start(pace: Option<Pace>) -> Self {
        let (registry, root) = (Registry::start(), Controller::root(&[]));
        registry.add_to(&root, "", &[]);
        let uplink = Tap::start(&root.tunnel);
        let pace = pace.map(|pace| pace.link(&uplink));
        let parent = pace.as_ref().map_or(uplink.to_string(), ToString::to_string);
        let relay = root.admit(Controller::site("relay", parent, &root.token(&["--relay"])));
        Self { registry, root, uplink, _pace: pace, relay }
    }

    /// Gives the bytes that the registry and the relay's link carried meanwhile, and the seconds that it took.
    fn pull(&self, image: &str, sites: &str) -> [f64; 3] {
        let (before, started) = ([self.registry.tap.bytes(), self.uplink.bytes()], Instant::now());
        let image = format!("{}/{image}", self.registry);
        // A command of the tests may run for two minutes.
        self.root.cli(&["image", "pull", &image, "-c", sites]).ok();
        while self.root.json(&["image", "list", "-c", sites]).as_array().unwrap().iter().any(|row| {
            assert_ne!(row["state"], "failed", "{row}");
            row["image"] == image && row["state"] != "ready"
        }) {
            std::thread::sleep(started.elapsed() / 8 + Duration::from_millis(200));
        }
        let [registry, link] = [self.registry.tap.bytes() - before[0], self.uplink.bytes() - before[1]];
        [registry as f64, link as f64, started.elapsed().as_secs_f64()]
    }
}

pub fn fan_out() -> Vec<Row> {
    let (tree, layers) =
        (Tree::start(Some(UPLINK)), [(1, 30), (2, 15), (3, 3)].map(|(seed, size)| random_bytes(seed, size * MIB)));
    tree.registry.push("app", "1", &layers.each_ref().map(Vec::as_slice));
    let names = ["early", "late"].into_iter().flat_map(|half| (0..10).map(move |number| format!("{half}-{number}")));
    let sites = Vec::from_iter(names.map(|name| MirrorSite::join(&tree.root, &name, &tree.relay.tunnel, &[])));
    let [early, late] = ["early-*", "late-*"].map(|half| tree.pull("app:1", half));
    sites.iter().for_each(|site| site.layer(&tree.registry, "app", &layers[2]).is(&layers[2]));
    let [registry, link] = [0, 1].map(|at| (early[at] + late[at]) / (48 * MIB) as f64);
    vec![Row::new(
        "an image of 48 MiB to 20 sites below a relay on 20 Mbit/s, half of them later",
        format!(
            "the registry carried it {registry:.3} times and the relay's link {link:.3}; {:.0} s, then {:.0} s",
            early[2], late[2]
        ),
        "1.05 times",
        registry.max(link) <= 1.05,
    )]
}

/// Up to `bytes` of the files below `folder`, in the order of their names.
fn gather(folder: &Path, bytes: &mut usize, files: &mut Vec<(String, Vec<u8>)>) {
    let mut paths = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()));
    paths.sort();
    for path in paths.into_iter().filter(|path| !path.is_symlink()) {
        match fs::read(&path) {
            // Helm takes no file of over 5 MiB.
            Ok(file) if file.len() <= (*bytes).min(4 * MIB) => {
                *bytes -= file.len();
                files.push((path.strip_prefix("/").unwrap().display().to_string(), file));
            }
            Ok(_) => {}
            Err(_) => gather(&path, bytes, files),
        }
    }
}

pub fn differences() -> Vec<Row> {
    let (tree, lab) = (Tree::start(Some(UPLINK)), Lab::shared(0));
    let shop = MirrorSite::join(&tree.root, "shop", &tree.relay.tunnel, &[]);
    let measure = |(name, folders, mut bytes): (&str, &[&str], usize)| {
        let mut files = Vec::new();
        folders.iter().for_each(|folder| gather(Path::new(folder), &mut bytes, &mut files));
        let (old, count) = (gzipped_by_go(lab, &files, 1_700_000_000), files.len());
        for at in [1, 2, 3, 4, 5].map(|sixth| count * sixth / 6) {
            let middle = files[at].1.len() / 2;
            files[at].1.splice(middle..middle, random_bytes(at as u64, 2000));
        }
        files.remove(1);
        let new = gzipped_by_go(lab, &files, 1_800_000_000);
        tree.registry.push(name, "1", &[&old]);
        tree.registry.push(name, "2", &[&new]);
        let ([.., whole], [_, link, took]) =
            (tree.pull(&format!("{name}:1"), "shop"), tree.pull(&format!("{name}:2"), "shop"));
        shop.layer(&tree.registry, name, &new).is(&new);
        let share = 100.0 * link / new.len() as f64;
        Row::new(
            format!(
                "a layer of {:.1} MB of {name} in {count} files, rebuilt by Go with five changed and new times",
                new.len() as f64 / 1e6
            ),
            format!("{share:.1}% travelled, and its digest is the same; {took:.0} s, against {whole:.0} s whole"),
            "10%, of 5 MB or more",
            share <= 10.0 && new.len() >= 5_000_000,
        )
    };
    [("text", &TEXT[..], 40 * MIB), ("programs", &["/usr/bin"], 60 * MIB)].map(measure).into()
}

/// A gzipped tar of 1 GiB that does not shrink, whose first file holds `note`.
fn large_layer(folder: &Path, note: &str) -> Vec<u8> {
    fs::write(folder.join("a-note"), note).unwrap();
    for number in 0..16 {
        let file = folder.join(format!("data-{number:02}"));
        if !file.exists() {
            fs::write(file, random_bytes(number, 64 * MIB)).unwrap();
        }
    }
    let packed = tool("sh").args(["-ec", "tar -c * | gzip -1"]).current_dir(folder).output().unwrap();
    assert!(packed.status.success());
    packed.stdout
}

pub fn memory() -> Vec<Row> {
    let (tree, folder) = (Tree::start(None), tempfile::tempdir().unwrap());
    let shop = MirrorSite::join(&tree.root, "shop", &tree.relay.tunnel, &["--cache-size", "8GiB"]);
    let measure = |(tag, most_at_site, case, target): (&str, f64, &str, _)| {
        let layer = large_layer(folder.path(), tag);
        tree.registry.push("large", tag, &[&layer]);
        let [_, link, took] = tree.pull(&format!("large:{tag}"), "shop");
        shop.layer(&tree.registry, "large", &layer).is(&layer);
        let [root, relay, site] =
            [&tree.root, &tree.relay, &shop.site].map(|it| it.peak_memory_bytes() as f64 / MIB as f64);
        let share = 100.0 * link / layer.len() as f64;
        let measured = format!("at most {root:.0} MiB at the root, {relay:.0} at the relay and {site:.0} at the site");
        let is_met = root.max(relay) < 64.0 && site < most_at_site;
        Row::new(case, format!("{measured}; {share:.1}% travelled, in {took:.0} s"), target, is_met)
    };
    [
        ("1", 64.0, "a layer of 1 GiB, unpaced", "64 MiB"),
        ("2", 192.0, "the same with one file changed", "64 MiB, and 192 MiB at the site"),
    ]
    .map(measure)
    .into()
}
