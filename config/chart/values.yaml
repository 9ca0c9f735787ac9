# docs/install.md#in-kubernetes has examples.

# root or site. A cluster holds one release of roots, and a namespace one site.
role: ""

# Build it with config/Dockerfile, and push it to a registry of yours.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Any keys of docs/configuration.md, such as `heartbeat: 1m` or `expose: [web=web.shop.svc:80]`. They win over those that
# the chart sets. $(POD_IP) is the pod's address; where that is IPv6, give roots `advertise: "[$(POD_IP)]:8287"` and
# `api-advertise: "[$(POD_IP)]:8289"`.
settings: {}
# Further variables, such as HTTPS_PROXY, as in a container's spec.
env: []

root:
  # 1, or 3 to outlast a node.
  replicas: 1
  # leases, endpoints or endpointsleases. Roots outside the chart use endpoints unless told otherwise.
  lock: leases
  # Whether the roots may create missing custom resource definitions. If not, apply config/crds.yaml yourself.
  installCRDs: true
  # Secrets of yours that settings such as api-cert name. Each is mounted at /etc/clustercontroller/NAME.
  secrets: []
  # Where operators reach the roots, on port 8289.
  apiService:
    type: ClusterIP
    annotations: {}

site:
  # The cluster's name in the fleet.
  name: ""
  # Addresses, in order.
  parents: []
  # Needed for the first start only. Or put it under the key `token` of the Secret clustercontroller-token yourself.
  token: ""
  # Whether it listens for children. Also give `settings.advertise` if it has the relay role.
  takesChildren: false
  # A PersistentVolumeClaim of yours. Without one, the cache is lost when the pod is replaced, and a task that is in
  # flight then becomes `unknown`.
  volumeClaim: ""
  # The image mirror of docs/images.md. Whoever reaches this port on a node can pull the site's images.
  mirror:
    enabled: false
    nodePort: 30500
  # Whether it may list nodes, pods, services and deployments, and reports them.
  inventory: true
  # The ClusterRole that the fleet's admins have here: cluster-admin for everything, or "" for none.
  adminRole: view
  # The fleet's operators and viewers who may act here, by name, such as ann or oidc:ann@example.com. ["*"] is all of
  # them, but as RBAC cannot match a prefix, it lets the site act as any user of this cluster.
  users: []
  # Their ClusterRoles, or "" to bind the groups clustercontroller:operators and clustercontroller:viewers yourself.
  operatorRole: edit
  viewerRole: view

# Where children reach the roots or the site, on port 8287.
service:
  type: ClusterIP
  annotations: {}

# A root's memory grows with its fleet, so there is no limit: see docs/performance.md.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
podAnnotations: {}
nodeSelector: {}
tolerations: []
