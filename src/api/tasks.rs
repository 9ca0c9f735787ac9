//! The routes of queued tasks.

pub fn endpoints() -> Vec<super::endpoint::Endpoint> {
    Vec::new()
}
