//! `Cluster` and `ClusterController` objects.
