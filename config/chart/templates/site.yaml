{{- /* A test holds the rights for `users` to those of config/rbac.yaml. */}}
{{- if eq .Values.role "site" }}
{{- $site := .Values.site }}
{{- $account := include "clustercontroller.account" . }}
{{- $prefix := printf "clustercontroller:%s" .Release.Namespace }}
# The site fills it. It is made here, as the right to create Secrets cannot be kept to one name.
apiVersion: v1
kind: Secret
metadata: {{- include "clustercontroller.metadata" (list . "clustercontroller-identity") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
{{- if $site.token }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "clustercontroller.metadata" (list . "clustercontroller-token") | nindent 2 }}
data: {token: {{ trim $site.token | b64enc | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "clustercontroller.metadata" (list . "clustercontroller-site") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [clustercontroller-identity], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "clustercontroller.metadata" (list . "clustercontroller-site") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: clustercontroller-site}
subjects:
  - {{ $account }}

{{- if $site.inventory }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "{{ $prefix }}:inventory"}
rules:
  - {apiGroups: [""], resources: [nodes, pods, services], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  {{- if semverCompare "<1.21.0-0" .Capabilities.KubeVersion.Version }}
  - {apiGroups: [""], resources: [endpoints], verbs: [list, watch]}
  {{- end }}
{{- include "clustercontroller.clusterBinding" (list (print $prefix ":inventory") (print $prefix ":inventory") $account) }}
{{- end }}

{{- /* A binding's role cannot be changed, so the role is part of its name. */}}
{{- with $site.adminRole }}
{{- include "clustercontroller.clusterBinding" (list (print $prefix ":admins:" .) . $account) }}
{{- end }}

{{- if $site.users }}
{{- if and (eq $site.adminRole "cluster-admin") (not (has "*" $site.users)) }}
{{- fail "a site that is cluster-admin can act as any user, so a list would keep nobody out; give --set 'site.users={*}', or a narrower site.adminRole" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "{{ $prefix }}:impersonator"}
rules:
  - apiGroups: [""]
    resources: [users]
    verbs: [impersonate]
    {{- if not (has "*" $site.users) }}
    resourceNames:
      {{- range $site.users }}
      - {{ print "clustercontroller:" . | quote }}
      {{- end }}
    {{- end }}
  - apiGroups: [""]
    resources: [groups]
    verbs: [impersonate]
    resourceNames: ["clustercontroller:operators", "clustercontroller:viewers"]
{{- include "clustercontroller.clusterBinding" (list (print $prefix ":impersonator") (print $prefix ":impersonator") $account) }}
{{- range $group, $role := dict "operators" $site.operatorRole "viewers" $site.viewerRole }}
{{- if $role }}
{{- $subject := printf "{apiGroup: rbac.authorization.k8s.io, kind: Group, name: \"clustercontroller:%s\"}" $group }}
{{- include "clustercontroller.clusterBinding" (list (print $prefix ":" $group ":" $role) $role $subject) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
