//! Kubernetes APIs and forwarded ports, streamed through the tree.
