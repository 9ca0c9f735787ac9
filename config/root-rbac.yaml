# What a root needs in its own cluster for -e, --store kubernetes and custom resources.
# To send requests to `root` itself, also bind the account as rbac.yaml does for a site.
# These rights list no nodes or pods, so start the root with --inventory none, or it shows as degraded.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clustercontroller-root
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clustercontroller-root
  namespace: kube-system
rules:
  # The leader lock. Kubernetes cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [endpoints]
    verbs: [create]
  - apiGroups: [""]
    resources: [endpoints]
    resourceNames: [ote-root-cluster-controller]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ote-root-cluster-controller]
    verbs: [get, update]
  # The store. Its packs have random names, so this covers every Secret of the namespace.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [clustercontroller-store]
    verbs: [update]
  - apiGroups: [ote.baidu.com]
    resources: [clusters, clusters/status]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [ote.baidu.com]
    resources: [clustercontrollers, clustercontrollers/status]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: clustercontroller-root
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: clustercontroller-root
subjects:
  - kind: ServiceAccount
    name: clustercontroller-root
    namespace: kube-system
---
# Leave out the rest if you apply crds.yaml yourself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clustercontroller-root
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: clustercontroller-root
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: clustercontroller-root
subjects:
  - kind: ServiceAccount
    name: clustercontroller-root
    namespace: kube-system
