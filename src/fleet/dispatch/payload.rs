//! An encoded request, in the form that its targets need. It keeps one form at a time, as its permit covers one.

use std::sync::Arc;

use bytes::Bytes;

use crate::{admission::Permit, seal::SealedBody};

#[derive(Default)]
pub struct Payload {
    /// Empty once there is `sealed`.
    plain: Bytes,
    sealed: Option<SealedBody>,
    len: usize,
    permit: Option<Arc<Permit>>,
}

impl From<Bytes> for Payload {
    fn from(plain: Bytes) -> Self {
        Self { len: plain.len(), plain, ..Self::default() }
    }
}

impl Payload {
    /// `permit` is held until no message has the request any more.
    pub fn counted(plain: Bytes, permit: Permit) -> Self {
        Self { permit: Some(Arc::new(permit)), ..plain.into() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    fn count(permit: &Option<Arc<Permit>>, bytes: Bytes) -> Bytes {
        permit.iter().fold(bytes, |bytes, permit| permit.clone().attach_shared(bytes))
    }

    pub(super) fn plain(&self) -> Bytes {
        Self::count(&self.permit, self.sealed.as_ref().map_or_else(|| self.plain.clone(), SealedBody::decrypt))
    }

    /// It is compressed and encrypted once, however many messages carry it.
    pub(super) fn sealed(&mut self) -> &SealedBody {
        self.sealed.get_or_insert_with(|| {
            let mut body = SealedBody::new(&std::mem::take(&mut self.plain));
            body.ciphertext = Self::count(&self.permit, body.ciphertext);
            body
        })
    }
}
