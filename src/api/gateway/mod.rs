//! Kubernetes APIs and forwarded ports, streamed through the tree.

pub fn endpoints() -> Vec<super::endpoint::Endpoint> {
    Vec::new()
}
