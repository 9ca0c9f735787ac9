//! Keys and certificates, made with openssl as people make them.

use std::{fs, path::Path, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use tempfile::TempDir;
use x509_parser::{pem::parse_x509_pem, x509::X509Version};

use crate::{sites::tools::write, support::*};

pub const IS_CA: &str = "basicConstraints=critical,CA:TRUE";

/// A folder of `NAME.crt` and `NAME.key`. The lab's CA is `lab`, and its admin is `admin`.
pub struct Pki(TempDir);

impl Pki {
    pub fn new(lab: &Lab) -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        let labs = Path::new(lab.kubeconfig()).with_file_name("lab-data/pki");
        for (from, to) in [("ca", "lab"), ("admin", "admin")] {
            for kind in ["crt", "key"] {
                fs::copy(labs.join(format!("{from}.{kind}")), pki.path(&format!("{to}.{kind}"))).unwrap();
            }
        }
        pki
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, file: &str) -> String {
        self.folder().join(file).to_str().unwrap().to_owned()
    }

    /// The texts of one or more files, whose names are separated by spaces.
    pub fn text(&self, files: &str) -> String {
        files.split(' ').map(|file| fs::read_to_string(self.path(file)).unwrap()).collect()
    }

    /// The same in base64, for a `-data` field.
    pub fn data(&self, files: &str) -> String {
        BASE64_STANDARD.encode(self.text(files))
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) -> String {
        fs::create_dir_all(self.folder().join(file).parent().unwrap()).unwrap();
        write(self.folder(), file, content)
    }

    /// Runs openssl in the folder, and gives what it prints.
    #[track_caller]
    pub fn openssl(&self, words: &str) -> Vec<u8> {
        let run = run(tool("openssl").current_dir(self.folder()).args(words.split(' ')));
        run.ok();
        run.bytes
    }

    /// Self-signed, with a P-256 key, and of X.509 version 1 until it is given an extension.
    pub fn certificate<'a>(&'a self, name: &'a str) -> Certificate<'a> {
        let subject = format!("/CN={name}");
        Certificate { pki: self, name, subject, key: "P-256", made: None, options: Vec::new() }
    }
}

pub struct Certificate<'a> {
    pki: &'a Pki,
    name: &'a str,
    subject: String,
    key: &'a str,
    made: Option<&'a str>,
    options: Vec<String>,
}

impl<'a> Certificate<'a> {
    pub fn subject(self, subject: &str) -> Self {
        Self { subject: subject.to_owned(), ..self }
    }

    /// A curve, `rsa:BITS` or `ed25519`.
    pub fn key(self, key: &'a str) -> Self {
        Self { key, ..self }
    }

    /// When its year of validity starts, as faketime writes an offset.
    pub fn made(self, made: &'a str) -> Self {
        Self { made: Some(made), ..self }
    }

    /// Further options of `openssl req`.
    pub fn options(mut self, words: &str) -> Self {
        self.options.extend(words.split(' ').map(str::to_owned));
        self
    }

    pub fn by(self, issuer: &str) -> Self {
        self.options(&format!("-CA {issuer}.crt -CAkey {issuer}.key"))
    }

    pub fn with(self, extension: &str) -> Self {
        self.options(&format!("-addext {extension}"))
    }

    /// Writes the two files, and gives their name.
    #[track_caller]
    pub fn issue(self) -> &'a str {
        // From 3.2 on, openssl makes version 1 only when it is asked to.
        static HAS_V1_FLAG: LazyLock<bool> =
            LazyLock::new(|| run(tool("openssl").args(["req", "-help"])).stderr.contains("-x509v1"));
        let Self { pki, name, subject, key, made, options } = self;
        let is_v1 = !options.iter().any(|option| option == "-addext");
        let mut openssl = tool("openssl");
        if let Some(offset) = made {
            // The program `faketime` fails if a process that was killed has left a semaphore under the same pid.
            let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
            openssl.env("LD_PRELOAD", library).env("FAKETIME", offset);
        }
        openssl.current_dir(pki.folder()).args(["req", "-config", "/dev/null", "-nodes"]);
        openssl.args([if is_v1 && *HAS_V1_FLAG { "-x509v1" } else { "-x509" }, "-days", "365", "-subj", &subject]);
        if key.starts_with("rsa:") || key == "ed25519" {
            openssl.args(["-newkey", key]);
        } else {
            openssl.args(["-newkey", "ec", "-pkeyopt", &format!("ec_paramgen_curve:{key}")]);
        }
        run(openssl.args(options).args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")])).ok();
        let (_, pem) = parse_x509_pem(pki.text(&format!("{name}.crt")).as_bytes()).unwrap();
        assert_eq!(pem.parse_x509().unwrap().version() == X509Version::V1, is_v1, "the version of {name}");
        name
    }
}
