//! The operator API over a connection that is kept, as a command for each call would cost more than the fleet does.

use serde_json::Value;
use tokio::runtime::Runtime;

use crate::support::{Controller, PATIENCE};

pub struct Client {
    client: kube::Client,
    runtime: Runtime,
}

impl Client {
    pub fn new(root: &Controller) -> Self {
        // A worker notices a closed connection between calls.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let client = runtime.block_on(async {
            let kubeconfig = kube::config::Kubeconfig::read_from(root.data_dir().join("admin.kubeconfig")).unwrap();
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
            config.proxy_url = None;
            kube::Client::try_from(config).unwrap()
        });
        Self { client, runtime }
    }

    /// A POST if there is a body, or else a GET. The reply has one document on each line.
    pub fn call(&self, path: &str, body: Option<&Value>) -> Result<Vec<Value>, String> {
        let request = http::Request::builder().method(if body.is_some() { "POST" } else { "GET" }).uri(path);
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into()).unwrap();
        let reply =
            self.runtime.block_on(async { tokio::time::timeout(PATIENCE, self.client.request_text(request)).await });
        let text = reply.expect("the root replies or hangs up").map_err(|error| error.to_string())?;
        Ok(text.lines().map(|line| serde_json::from_str(line).expect("each line is JSON")).collect())
    }
}
