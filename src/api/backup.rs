//! The route that downloads a backup.

pub fn endpoints() -> Vec<super::endpoint::Endpoint> {
    Vec::new()
}
