//! An encoded request, in the forms that its targets need.

use std::sync::Arc;

use bytes::Bytes;

use crate::{admission::Permit, seal::SealedBody};

#[derive(Clone, Default)]
pub struct Payload {
    pub(super) plain: Bytes,
    sealed: Option<SealedBody>,
    permit: Option<Arc<Permit>>,
}

impl From<Bytes> for Payload {
    fn from(plain: Bytes) -> Self {
        Self { plain, ..Self::default() }
    }
}

impl Payload {
    /// `permit` is held until neither form is in memory.
    pub fn counted(plain: Bytes, permit: Permit) -> Self {
        let permit = Arc::new(permit);
        Self { plain: permit.clone().attach_shared(plain), sealed: None, permit: Some(permit) }
    }

    /// It is encrypted once, however many messages carry it.
    pub(super) fn sealed(&mut self) -> &SealedBody {
        self.sealed.get_or_insert_with(|| {
            let mut body = SealedBody::new(&self.plain);
            if let Some(permit) = self.permit.clone() {
                body.ciphertext = permit.attach_shared(body.ciphertext);
            }
            body
        })
    }
}
