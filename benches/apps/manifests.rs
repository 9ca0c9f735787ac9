//! The apps that the benchmark ships.

/// The size of the large app, as YAML.
const LARGE_BYTES: usize = 100_000;
const WORDS: [&str; 16] = [
    "basket", "cache", "card", "catalog", "currency", "ledger", "limit", "loyalty", "order", "price", "printer",
    "queue", "receipt", "stock", "tax", "timeout",
];

/// A ConfigMap, a ServiceAccount, a Service and a Deployment without pods. Its names and values differ by `random`.
fn workload(name: &str, settings: usize, random: &mut fastrand::Rng) -> String {
    let mut hex = |digits| String::from_iter((0..digits).map(|_| random.digit(16)));
    let (digest, checksum) = (hex(64), hex(64));
    let mut setting = |number| {
        let [first, second, host] = [(); 3].map(|()| WORDS[random.usize(..WORDS.len())]);
        let value = match number % 3 {
            0 => random.u32(..100_000).to_string(),
            1 => format!("https://{host}.shop.example.com:{}/v{}", random.u16(1024..), random.u8(1..9)),
            _ => String::from_iter((0..32).map(|_| random.alphanumeric())),
        };
        format!("    {first}.{second}.{number} = {value}\n")
    };
    let data = String::from_iter((0..settings).map(&mut setting));
    format!(
        "---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {name}
data:
  log_level: info
  app.properties: |
{data}---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {name}
---
apiVersion: v1
kind: Service
metadata:
  name: {name}
spec:
  selector:
    app: {name}
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
spec:
  replicas: 0
  selector:
    matchLabels:
      app: {name}
  template:
    metadata:
      labels:
        app: {name}
      annotations:
        checksum/config: \"{checksum}\"
    spec:
      serviceAccountName: {name}
      containers:
        - name: app
          image: registry.example.com/shop/{name}@sha256:{digest}
          ports:
            - containerPort: 8080
          envFrom:
            - configMapRef:
                name: {name}
          readinessProbe:
            httpGet:
              path: /ready
              port: 8080
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
"
    )
}

/// Four objects, each named `name`.
pub fn small(name: &str, seed: u64) -> String {
    workload(name, 6, &mut fastrand::Rng::with_seed(seed))
}

/// Workloads that each have a long file of settings, up to 100 kB. A third of the values are random text.
pub fn large(name: &str, seed: u64) -> String {
    let (mut yaml, mut random) = (String::new(), fastrand::Rng::with_seed(seed));
    for number in 0.. {
        if yaml.len() >= LARGE_BYTES {
            break;
        }
        yaml += &workload(&format!("{name}-{number}"), 60, &mut random);
    }
    yaml
}
