//! Runs the requests that name this cluster, on a site and on the root alike.
