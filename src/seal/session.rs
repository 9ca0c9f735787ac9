//! The keys that one term of the root shares with one process of a site, and what both ends must write alike.

use aws_lc_rs::{
    agreement::{PrivateKey, UnparsedPublicKey, X25519, agree},
    digest::{SHA256, digest},
    hkdf::{HKDF_SHA256, KeyType, Prk, Salt},
};

use super::{
    Rejection,
    cipher::{Cipher, CipherKey, Purpose},
};
use crate::{
    admission::Owner,
    channel::ClusterMessage,
    compression::{expand_payload, shrink_payload},
    identity::random,
    limits::MAX_UP_MESSAGE_BYTES,
    message::{ClusterName, Head, Kind, Route, SealKey},
    pipe::RecordCodec,
};

const SALT: &[u8] = b"clustercontroller seal 1";

/// An X25519 key pair. It is never stored, so nothing that was sealed for it can be opened or replayed after a restart.
pub struct KeyPair {
    private: PrivateKey,
    pub public: SealKey,
}

impl KeyPair {
    pub fn generate() -> Self {
        Self::from_secret(&random())
    }

    pub fn from_secret(secret: &[u8; 32]) -> Self {
        let private = PrivateKey::from_private_key(&X25519, secret).expect("any 32 bytes are a key");
        let public = private.compute_public_key().ok().and_then(|public| public.as_ref().try_into().ok());
        Self { private, public: SealKey(public.expect("an X25519 key has 32 bytes")) }
    }
}

fn expand<const N: usize>(key: &Prk, info: &[&[u8]]) -> [u8; N] {
    struct Length(usize);

    impl KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }

    let mut out = [0; N];
    key.expand(info, Length(N)).and_then(|okm| okm.fill(&mut out)).expect("the length is within HKDF's limit");
    out
}

/// Kept as bytes: a cipher's expanded key is forty times as large, and the root has a session for every site.
#[derive(Clone, Copy)]
pub struct SessionKeys {
    down: CipherKey,
    up: CipherKey,
    streams: [u8; 32],
}

impl SessionKeys {
    /// `own` is the pair of either `root` or `site`.
    pub fn derive(own: &KeyPair, root: SealKey, site: SealKey, name: &ClusterName) -> Self {
        let peer = UnparsedPublicKey::new(&X25519, if own.public == root { site.0 } else { root.0 });
        let secret = agree(&own.private, peer, (), |shared| Ok(Salt::new(HKDF_SHA256, SALT).extract(shared)));
        // A peer that signed a key of low order shares no secret. With random keys, all its messages are refused.
        let bytes: [u8; 64] =
            secret.map_or_else(|()| random(), |it| expand(&it, &[&root.0, &site.0, name.as_str().as_bytes()]));
        Self {
            down: std::array::from_fn(|at| bytes[at]),
            up: std::array::from_fn(|at| bytes[16 + at]),
            streams: std::array::from_fn(|at| bytes[32 + at]),
        }
    }

    pub fn down(&self) -> Cipher {
        Cipher::new(&self.down)
    }

    pub fn up(&self) -> Cipher {
        Cipher::new(&self.up)
    }

    /// The secret of what the root, or else the site, writes to the stream of one message.
    pub fn stream(&self, message: Purpose, number: u64, is_from_root: bool) -> StreamSecret {
        let info: [&[u8]; 2] = [&[message as u8, is_from_root.into()], &number.to_be_bytes()];
        StreamSecret(expand(&Prk::new_less_safe(HKDF_SHA256, &self.streams), &info))
    }

    /// Turns an answer or a report into its sealed form, whose payload starts with `prefix`.
    pub fn seal_up(&self, purpose: Purpose, number: u64, prefix: &[u8], inner: Inner, message: &mut ClusterMessage) {
        let (aad, mut payload) = (up_aad(&message.head, prefix), prefix.to_vec());
        let shrunk =
            may_shrink(&message.head).then(|| shrink_payload(&message.payload, MAX_UP_MESSAGE_BYTES)).flatten();
        let (body, inner) =
            (shrunk.as_deref().unwrap_or(&message.payload), Inner { is_body_compressed: shrunk.is_some(), ..inner });
        self.up().seal(purpose, number, &aad, body, &inner.to_bytes(), &mut payload);
        (message.head.kind, message.payload) = (Kind::SEALED, payload.into());
    }

    /// The reverse, for a payload that starts with `prefix_bytes` in clear.
    pub fn open_up(
        &self,
        purpose: Purpose,
        number: u64,
        prefix_bytes: usize,
        message: &mut ClusterMessage,
    ) -> Result<Inner, Rejection> {
        let (prefix, sealed) = message.payload.split_at(prefix_bytes);
        let mut payload = self.up().open(purpose, number, &up_aad(&message.head, prefix), sealed)?;
        let inner = Inner::take_from(&mut payload)?;
        (message.head.kind, message.payload) = (inner.kind, inner.expand(payload, MAX_UP_MESSAGE_BYTES)?.into());
        Ok(inner)
    }
}

pub struct StreamSecret([u8; 32]);

impl StreamSecret {
    pub fn cipher(&self, generation: u64) -> Cipher {
        Cipher::new(&expand(&Prk::new_less_safe(HKDF_SHA256, &self.0), &[&generation.to_be_bytes()]))
    }
}

/// What follows a message.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamMode {
    Absent = 0,
    Sealed = 1,
    /// It crosses only the link between the root and its own child, whose TLS protects it.
    Direct = 2,
}

/// What a sealed message says of itself, hidden from relays. It follows the plaintext.
#[derive(Clone, Copy)]
pub struct Inner {
    pub kind: Kind,
    pub stream: StreamMode,
    pub is_body_compressed: bool,
    pub is_stream_compressed: bool,
}

/// These share a byte with the [`StreamMode`].
const BODY_COMPRESSED: u8 = 0x80;
const STREAM_COMPRESSED: u8 = 0x40;

/// Content is encrypted already.
fn may_shrink(head: &Head) -> bool {
    head.owner() != Owner::CONTENT
}

impl Inner {
    pub fn of(message: &ClusterMessage, is_direct: bool) -> Self {
        let stream = match (&message.stream, is_direct) {
            (None, _) => StreamMode::Absent,
            (Some(_), false) => StreamMode::Sealed,
            (Some(_), true) => StreamMode::Direct,
        };
        let is_stream_compressed =
            message.stream.as_ref().is_some_and(|stream| may_shrink(&message.head) && !stream.skips_compression());
        Self { kind: message.head.kind, stream, is_body_compressed: false, is_stream_compressed }
    }

    pub fn to_bytes(self) -> [u8; 3] {
        let [high, low] = self.kind.0.to_be_bytes();
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let flags = flag(self.is_body_compressed, BODY_COMPRESSED) | flag(self.is_stream_compressed, STREAM_COMPRESSED);
        [high, low, self.stream as u8 | flags]
    }

    pub fn take_from(plaintext: &mut Vec<u8>) -> Result<Self, Rejection> {
        let &[high, low, flags] = plaintext.last_chunk().ok_or(Rejection::Forged)?;
        plaintext.truncate(plaintext.len() - 3);
        let modes = [StreamMode::Absent, StreamMode::Sealed, StreamMode::Direct];
        let stream =
            *modes.get(usize::from(flags & !(BODY_COMPRESSED | STREAM_COMPRESSED))).ok_or(Rejection::Forged)?;
        let kind = Kind(u16::from_be_bytes([high, low]));
        let [is_body_compressed, is_stream_compressed] = [BODY_COMPRESSED, STREAM_COMPRESSED].map(|it| flags & it != 0);
        // Control messages are never sealed, and their handlers expect them from routing alone.
        if kind.is_control() {
            Err(Rejection::Forged)
        } else {
            Ok(Self { kind, stream, is_body_compressed, is_stream_compressed })
        }
    }

    /// The payload that the decrypted `body` stands for.
    pub fn expand(self, body: Vec<u8>, limit: usize) -> Result<Vec<u8>, Rejection> {
        if self.is_body_compressed {
            expand_payload(&body, limit).map_err(|_| Rejection::BadCompression)
        } else {
            Ok(body)
        }
    }

    /// Sets up the stream of a message that is about to be sent.
    pub fn send_stream(self, message: &ClusterMessage, codec: impl FnOnce() -> Box<dyn RecordCodec>) {
        let Some(stream) = &message.stream else { return };
        if self.stream == StreamMode::Sealed {
            stream.encode_for_link(codec());
        }
        if self.is_stream_compressed {
            stream.compress_for_link();
        }
    }

    /// Sets up the stream of a message that has come, and has passed [`Inner::check_stream`].
    pub fn receive_stream(self, message: &ClusterMessage, codec: impl FnOnce() -> Box<dyn RecordCodec>) {
        let Some(stream) = &message.stream else { return };
        if self.stream == StreamMode::Sealed {
            stream.decode_from_link(codec());
        }
        if self.is_stream_compressed {
            stream.expand_from_link();
        }
    }

    /// A relay that took the stream away would leave a body that is cut short and looks whole.
    pub fn check_stream(self, message: &ClusterMessage, is_direct: bool) -> Result<(), Rejection> {
        let fits = match self.stream {
            StreamMode::Absent => message.stream.is_none(),
            StreamMode::Sealed => message.stream.is_some(),
            StreamMode::Direct => message.stream.is_some() && is_direct,
        };
        fits.then_some(()).ok_or(Rejection::Forged)
    }
}

fn up_aad(head: &Head, prefix: &[u8]) -> Vec<u8> {
    [&head.id.to_be_bytes(), prefix].concat()
}

pub fn down_purpose(route: &Route) -> Purpose {
    if matches!(route, Route::Request(_)) { Purpose::Request } else { Purpose::Notice }
}

pub type BodyDigest = [u8; 32];

pub fn body_digest(ciphertext: &[u8]) -> BodyDigest {
    digest(&SHA256, ciphertext).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// What a wrapped key is bound to. Every target knows the body's key, so only the digest keeps one of them from giving
/// the others another body.
pub fn wrap_aad(id: u64, expires: u64, body: &BodyDigest) -> Vec<u8> {
    [&id.to_be_bytes()[..], &expires.to_be_bytes(), body].concat()
}
