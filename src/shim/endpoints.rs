//! Which objects list the pods behind a Service: EndpointSlices, or Endpoints before Kubernetes 1.21.

use http::StatusCode;

use super::Kube;
use crate::message::Reason;

pub const SLICES_API: &str = "/apis/discovery.k8s.io/v1";

/// Asks for the API itself, as a list in an API that does not exist may get 403 rather than 404.
pub async fn has_slices(kube: &Kube) -> Result<bool, Reason> {
    Ok(kube.ask(SLICES_API, None, None).await?.0 != StatusCode::NOT_FOUND)
}
