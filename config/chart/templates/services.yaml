{{- /* Ports name their protocol, as server-side apply on Kubernetes 1.20 knows no default for it. */}}
{{- $name := include "clustercontroller.name" . }}
{{- $isRoot := eq .Values.role "root" }}
{{- if or $isRoot .Values.site.takesChildren }}
---
apiVersion: v1
kind: Service
metadata: {{- include "clustercontroller.metadata" (list . $name) | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "clustercontroller.labels" . }}
  {{- if not $isRoot }}
  # A site is not ready while it has no path to the root, and its children may attach all the same.
  publishNotReadyAddresses: true
  {{- end }}
  ports:
    - {name: tunnel, port: 8287, targetPort: tunnel, protocol: TCP}
{{- end }}
{{- if $isRoot }}
---
apiVersion: v1
kind: Service
metadata: {{- include "clustercontroller.metadata" (list . "clustercontroller-api") | nindent 2 }}
  annotations: {{ toJson .Values.root.apiService.annotations }}
spec:
  type: {{ .Values.root.apiService.type }}
  selector: {{ include "clustercontroller.labels" . }}
  ports:
    - {name: api, port: 8289, targetPort: api, protocol: TCP}
{{- end }}
{{- if include "clustercontroller.hasMirror" . }}
---
apiVersion: v1
kind: Service
metadata: {{- include "clustercontroller.metadata" (list . "clustercontroller-mirror") | nindent 2 }}
spec:
  # containerd runs outside the cluster's network, and cannot look a Service's name up.
  type: NodePort
  selector: {{ include "clustercontroller.labels" . }}
  # A site is not ready while it is cut off, and must serve what it has all the same.
  publishNotReadyAddresses: true
  ports:
    - {name: registry, port: 5000, targetPort: registry, nodePort: {{ .Values.site.mirror.nodePort | default 30500 }}, protocol: TCP}
{{- end }}
