{{- /* A test holds these rights to those of config/root-rbac.yaml. */}}
{{- if eq .Values.role "root" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "clustercontroller:root", namespace: kube-system}
rules:
  {{- range $resource, $group := dict "endpoints" "" "leases" "coordination.k8s.io" }}
  {{- if contains $resource $.Values.root.lock }}
  - {apiGroups: [{{ quote $group }}], resources: [{{ $resource }}], verbs: [create]}
  - {apiGroups: [{{ quote $group }}], resources: [{{ $resource }}], resourceNames: [ote-root-cluster-controller], verbs: [get, update]}
  {{- end }}
  {{- end }}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [clustercontroller-store], verbs: [update]}
  - {apiGroups: [ote.baidu.com], resources: [clusters, clusters/status], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [ote.baidu.com], resources: [clustercontrollers, clustercontrollers/status], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "clustercontroller:root", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "clustercontroller:root"}
subjects:
  - {{ include "clustercontroller.account" . }}
{{- if .Values.root.installCRDs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "clustercontroller:root"}
rules:
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create]}
{{- include "clustercontroller.clusterBinding" (list "clustercontroller:root" "clustercontroller:root" (include "clustercontroller.account" .)) }}
{{- end }}
{{- end }}
