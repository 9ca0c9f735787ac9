# What operators and viewers may do at a site. Ship it to every site, and to those that join later:
#
#   clustercontroller app apply fleet-rbac --all -f rbac.yaml
#
# The site impersonates such a user as clustercontroller:NAME, in the group of the user's role. An admin acts with the
# site's own credentials, and needs nothing from this file. To keep a role to some namespaces, use RoleBindings there
# in place of its ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: clustercontroller:operators
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: edit
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: clustercontroller:operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: clustercontroller:viewers
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: view
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: clustercontroller:viewers
---
# What the site's own account needs for that, if it is not a cluster-admin; bind it to that account. RBAC cannot match
# a prefix of a user's name, so this lets the account act as any user, and gain that user's rights. To prevent it, list
# your users as resourceNames in the first rule.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clustercontroller:impersonator
rules:
  - apiGroups: [""]
    resources: [users]
    verbs: [impersonate]
  - apiGroups: [""]
    resources: [groups]
    verbs: [impersonate]
    resourceNames: ["clustercontroller:operators", "clustercontroller:viewers"]
