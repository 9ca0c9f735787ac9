{{- $name := include "clustercontroller.name" . }}
{{- $labels := include "clustercontroller.labels" . }}
{{- $isRoot := eq .Values.role "root" }}
{{- if hasKey .Values.settings "lock" }}{{ fail "give root.lock in place of settings.lock, as the roots' rights follow it" }}{{ end }}
{{- range pick .Values.settings "metrics-listen" "tunnel-listen" "api-listen" | keys }}
{{- fail (printf "leave out settings.%s, as the probes and Services follow the chart's own ports" .) }}
{{- end }}
{{- if hasKey .Values.settings "registry-listen" }}{{ fail "give site.mirror.enabled=true in place of settings.registry-listen, so that the nodes reach it" }}{{ end }}
{{- if hasKey .Values.settings "oidc-client-secret" }}{{ fail "list a Secret in root.secrets, and give settings.oidc-client-secret-file in place of settings.oidc-client-secret" }}{{ end }}
{{- $secrets := ternary .Values.root.secrets (list) $isRoot }}
{{- if hasKey .Values.settings "token" }}{{ fail "give site.token in place of settings.token, so that it goes in a Secret" }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "clustercontroller.metadata" (list . $name) | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "clustercontroller.metadata" (list . $name) | nindent 2 }}
spec:
  {{- if $isRoot }}
  replicas: {{ .Values.root.replicas }}
  {{- else }}
  # A second process with the site's key would be refused as a clone.
  replicas: 1
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
      {{- /* A new token replaces the pod, which reads it only at its start. */}}
      {{- $token := ternary (dict "checksum/token" (sha256sum .Values.site.token)) (dict) (ne .Values.site.token "") }}
      annotations: {{ merge $token .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise each mount would open the key files of a lasting volume to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: clustercontroller
          image: {{ required "build config/Dockerfile, push it, and give --set image=REGISTRY/NAME:TAG" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- if not $isRoot }}
            - name: CLUSTERCONTROLLER_TOKEN
              valueFrom:
                secretKeyRef: {name: clustercontroller-token, key: token, optional: true}
            {{- end }}
            {{- $settings := include "clustercontroller.settings" . | fromYaml }}
            {{- range $key, $value := .Values.settings }}{{ $_ := set $settings $key $value }}{{ end }}
            {{- range $key, $value := $settings }}
            - name: CLUSTERCONTROLLER_{{ $key | upper | replace "-" "_" }}
              value: {{ include "clustercontroller.value" (list $key $value) | quote }}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8290, protocol: TCP}
            {{- if or $isRoot .Values.site.takesChildren }}
            - {name: tunnel, containerPort: 8287, protocol: TCP}
            {{- end }}
            {{- if $isRoot }}
            - {name: api, containerPort: 8289, protocol: TCP}
            {{- else if include "clustercontroller.hasMirror" . }}
            - {name: registry, containerPort: 5000, protocol: TCP}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/clustercontroller}
            {{- range $index, $secret := $secrets }}
            - {name: secret-{{ $index }}, mountPath: {{ print "/etc/clustercontroller/" $secret | quote }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $index, $secret := $secrets }}
        - {name: secret-{{ $index }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        - name: data
          {{- if and (not $isRoot) .Values.site.volumeClaim }}
          persistentVolumeClaim: {claimName: {{ .Values.site.volumeClaim | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
      {{- if $isRoot }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{ $labels }}
      {{- end }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
{{- if and $isRoot (gt (int .Values.root.replicas) 1) }}
---
apiVersion: policy/{{ semverCompare "<1.21.0-0" .Capabilities.KubeVersion.Version | ternary "v1beta1" "v1" }}
kind: PodDisruptionBudget
metadata: {{- include "clustercontroller.metadata" (list . $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ $labels }}
{{- end }}
