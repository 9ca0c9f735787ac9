{{/* Names do not follow the release, as the lock, the store and a site's identity do not either. */}}
{{- define "clustercontroller.name" -}}
{{- if not (has .Values.role (list "root" "site")) }}{{ fail "give --set role=root or --set role=site" }}{{ end -}}
clustercontroller-{{ .Values.role }}
{{- end }}

{{- define "clustercontroller.labels" -}}
{app.kubernetes.io/name: clustercontroller, app.kubernetes.io/component: {{ .Values.role }}}
{{- end }}

{{- define "clustercontroller.metadata" -}}
{{- $top := index . 0 -}}
name: {{ index . 1 }}
namespace: {{ $top.Release.Namespace | quote }}
labels: {{ include "clustercontroller.labels" $top }}
{{- end }}

{{- define "clustercontroller.account" -}}
{kind: ServiceAccount, name: {{ include "clustercontroller.name" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{/* Takes the binding's name, the ClusterRole and the subject. */}}
{{- define "clustercontroller.clusterBinding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ index . 0 | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ index . 1 | quote }}}
subjects:
  - {{ index . 2 }}
{{- end }}

{{/* With --reuse-values, the values of an older chart have no `mirror`. */}}
{{- define "clustercontroller.hasMirror" -}}
{{- if and (eq .Values.role "site") (.Values.site.mirror | default dict).enabled }}true{{ end -}}
{{- end }}

{{/* Settings are variables and not arguments, so that `doctor` and `backup` under `kubectl exec` have them too. */}}
{{- define "clustercontroller.settings" -}}
data-dir: /var/lib/clustercontroller
metrics-listen: ":8290"
{{- if eq .Values.role "root" }}
{{- /* A single root elects too, as its pod and the next one overlap in an upgrade, or when its node is cut off. */}}
leader-election: true
lock: {{ .Values.root.lock }}
follower-mode: proxy
advertise: $(POD_IP):8287
api-listen: ":8289"
api-advertise: $(POD_IP):8289
inventory: none
{{- else }}
{{- if not .Values.site.parents }}{{ fail "a site needs a parent: give --set 'site.parents={HOST:PORT}'" }}{{ end }}
parent-cluster: {{ toJson .Values.site.parents }}
cluster-name: {{ required "a site needs a name: give --set site.name=NAME" .Values.site.name | quote }}
tunnel-listen: {{ ternary ":8287" "none" .Values.site.takesChildren | quote }}
inventory: {{ ternary "all" "none" .Values.site.inventory }}
{{- if include "clustercontroller.hasMirror" . }}
registry-listen: ":5000"
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a setting's key and value, and gives the text of its variable. */}}
{{- define "clustercontroller.value" -}}
{{- $value := index . 1 }}
{{- if kindIs "map" $value }}
  {{- $pairs := list }}
  {{- range $name, $text := $value }}{{ $pairs = append $pairs (printf "%s=%s" $name $text) }}{{ end }}
  {{- $value = $pairs }}
{{- end }}
{{- if kindIs "slice" $value }}{{ join (ternary "\n" "," (eq (index . 0) "action")) $value }}
{{- else if kindIs "string" $value }}{{ $value }}
{{- else if not (kindIs "invalid" $value) }}{{ toJson $value }}
{{- end }}
{{- end }}
