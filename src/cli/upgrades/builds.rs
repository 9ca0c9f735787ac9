//! The files of `release add`, checked before any is sent.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::{
    api::types::NewBuild,
    binary::{self, Architecture, Description, MAX_BYTES, NotABuild, Signature},
    cli::{file, output},
    compression,
    daemon::Usage,
    text,
};

/// A site that cannot take a difference fetches these very bytes. Higher levels save little more, and take long.
const LEVEL: i32 = 9;

const SIGNATURE: &str = "minisig";
const ELF_HEADER_BYTES: u64 = 64;

pub struct Build {
    name: String,
    bytes: Vec<u8>,
    description: Description,
    signature: Option<String>,
}

fn name_of(path: &Path) -> String {
    text::line(&path.to_string_lossy())
}

/// What lies beside the builds, and so is among the files of a glob such as `dist/*`.
fn is_companion(path: &Path) -> bool {
    let is_named = |name: &str| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(name.as_bytes()));
    is_named("SHA256SUMS") || path.extension().is_some_and(|it| it == SIGNATURE || it == "sha256" || it == "pub")
}

/// One build for each architecture, all of one version.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Build>, Usage> {
    let mut builds = Vec::<Build>::new();
    for path in paths.iter().filter(|path| !is_companion(path)) {
        let build = Build::read(path)?;
        let Description { architecture, version, .. } = &build.description;
        let clash = |other: &Build, fault| Err(Usage(format!("{} and {} are {fault}", other.name, build.name)));
        if let Some(other) = builds.iter().find(|other| other.description.version != *version) {
            let versions = format!("{} and {version}", other.description.version);
            return clash(other, format!("of the versions {versions}; add each version as a release of its own"));
        }
        match builds.iter_mut().find(|other| other.description.architecture == *architecture) {
            Some(same) if same.bytes == build.bytes => same.signature = same.signature.take().or(build.signature),
            Some(other) => {
                return clash(other, format!("both for {}; give one build for each architecture", architecture.name()));
            }
            None => builds.push(build),
        }
    }
    if builds.is_empty() {
        return Err(Usage("no file is a build; give the program itself, and FILE.minisig is found beside it".into()));
    }
    if builds.iter().any(|build| build.signature.is_some()) {
        for Build { name, .. } in builds.iter().filter(|build| build.signature.is_none()) {
            output::warn(format!("there is no {name}.{SIGNATURE}, so sites with --upgrade-key refuse that build"));
        }
    }
    Ok(builds)
}

impl Build {
    fn read(path: &Path) -> Result<Self, Usage> {
        let name = name_of(path);
        if path.is_dir() {
            return Err(Usage(format!("{name} is a folder; give the builds in it, as {}", name_of(&path.join("*")))));
        }
        let refuse = |fault: NotABuild| Usage(format!("{name} {fault}"));
        let bytes = program(path).map_err(|error| Usage(format!("cannot read {name}: {error}")))?.map_err(refuse)?;
        let description = binary::describe(&bytes).map_err(refuse)?;
        Ok(Self { signature: signature(&path.with_added_extension(SIGNATURE))?, name, bytes, description })
    }

    pub fn compressed(self) -> NewBuild {
        NewBuild {
            name: self.name,
            zstd: STANDARD.encode(compression::compress_at(&self.bytes, LEVEL)),
            signature: self.signature,
        }
    }
}

/// The whole file, unless its first bytes or its size show that it is no build.
fn program(path: &Path) -> io::Result<Result<Vec<u8>, NotABuild>> {
    let (file, mut header) = (File::open(path)?, Vec::new());
    (&file).take(ELF_HEADER_BYTES).read_to_end(&mut header)?;
    Ok(match Architecture::of(&header) {
        None if header.is_empty() => Err(NotABuild::CutShort),
        None => Err(NotABuild::NotAProgram),
        Some(_) if file.metadata()?.len() > MAX_BYTES as u64 => Err(NotABuild::TooLarge),
        Some(_) => file::read_up_to(header.as_slice().chain(file), MAX_BYTES)?.ok_or(NotABuild::TooLarge),
    })
}

fn signature(path: &Path) -> Result<Option<String>, Usage> {
    let name = name_of(path);
    match file::read_text(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Usage(format!("cannot read {name}: {error}"))),
        Ok(text) => text.parse::<Signature>().map(|_| Some(text)).map_err(|fault| Usage(format!("{name} {fault}"))),
    }
}
