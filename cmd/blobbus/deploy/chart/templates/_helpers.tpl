{{/* The name leaves room for the suffixes of this chart and of a StatefulSet. */}}
{{- define "blobbus.name" -}}
{{- ternary .Release.Name (printf "%s-blobbus" .Release.Name) (contains "blobbus" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "blobbus.secret" -}}
{{- .Values.existingSecret | default (include "blobbus.name" .) -}}
{{- end -}}

{{- define "blobbus.replicas" -}}
{{- .Values.serve.replicas | default (ternary 3 2 (empty .Values.nats.url)) -}}
{{- end -}}

{{/* The next two take a list: the root context and a component. */}}
{{- define "blobbus.selector" -}}
app.kubernetes.io/name: blobbus
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "blobbus.labels" -}}
{{ include "blobbus.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
helm.sh/chart: blobbus-{{ (first .).Chart.Version }}
{{- end -}}

{{/* What every pod has. */}}
{{- define "blobbus.pod" -}}
automountServiceAccountToken: false
{{- /* A Service's variables could be taken for settings. */}}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- end -}}

{{/* What every container has. */}}
{{- define "blobbus.container" -}}
image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* A variable from a Secret. It takes a list: the variable, the Secret, the key. */}}
{{- define "blobbus.fromSecret" }}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}}
{{- end -}}

{{/* The next three take a list: the root context and a login. */}}
{{- define "blobbus.clientEnv" -}}
{{- $root := first . }}{{ $login := last . }}
{{- if not $root.Values.nats.url }}
{{- include "blobbus.fromSecret" (list "NATS_TOKEN" (include "blobbus.secret" $root) "token") }}
{{- else if eq $login.type "token" }}
{{- include "blobbus.fromSecret" (list "NATS_TOKEN" $login.secret "token") }}
{{- else if eq $login.type "password" }}
{{- include "blobbus.fromSecret" (list "NATS_USER" $login.secret "user") }}
{{- include "blobbus.fromSecret" (list "NATS_PASSWORD" $login.secret "password") }}
{{- else if $login.type }}
- {name: NATS_{{ upper $login.type }}, value: /etc/blobbus/login/{{ $login.type }}}
{{- end }}
{{- if $root.Values.tls.clientCertificate }}
- {name: NATS_CERT, value: /etc/blobbus/tls/tls.crt}
- {name: NATS_KEY, value: /etc/blobbus/tls/tls.key}
{{- end }}
{{- end -}}

{{- define "blobbus.mounts" -}}
- {name: config, mountPath: /etc/blobbus/config, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- if (first .).Values.tls.secret }}
- {name: tls, mountPath: /etc/blobbus/tls, readOnly: true}
{{- end }}
{{- if has (last .).type (list "creds" "nkey") }}
- {name: login, mountPath: /etc/blobbus/login, readOnly: true}
{{- end }}
{{- end -}}

{{- define "blobbus.volumes" -}}
- name: config
  configMap: {name: {{ include "blobbus.name" (first .) }}}
- name: tmp
  emptyDir: {}
{{- with (first .).Values.tls.secret }}
- name: tls
  secret: {secretName: {{ quote . }}, defaultMode: 0440}
{{- end }}
{{- if has (last .).type (list "creds" "nkey") }}
- name: login
  secret: {secretName: {{ quote (last .).secret }}, defaultMode: 0440}
{{- end }}
{{- end -}}

{{/* The config file of serve. The user's keys override the chart's. */}}
{{- define "blobbus.serveConfig" -}}
{{- $name := include "blobbus.name" . }}
{{- $qualified := printf "%s.%s" $name .Release.Namespace }}
{{- $hosts := list $name $qualified (printf "%s.svc" $qualified) (printf "%s.svc.cluster.local" $qualified) }}
{{- $config := dict "namespace" .Values.namespace "log-format" "json" "http" ":8081" "http-allow-host" (concat $hosts .Values.serve.hosts) }}
{{- $replicas := int (include "blobbus.replicas" .) }}
{{- if .Values.nats.url }}
  {{- $_ := set $config "server" .Values.nats.url }}
  {{- if .Values.tls.secret }}{{ $_ = set $config "tlsca" "/etc/blobbus/tls/ca.crt" }}{{ end }}
{{- else }}
  {{- $_ := merge $config (dict "data" "/data/blobbus" "listen" ":4222") }}
  {{- if .Values.tls.secret }}
    {{- $_ = merge $config (dict "listen-cert" "/etc/blobbus/tls/tls.crt" "listen-key" "/etc/blobbus/tls/tls.key") }}
  {{- end }}
  {{- if gt $replicas 1 }}
    {{- $routes := list }}
    {{- range until $replicas }}
      {{- $routes = append $routes (printf "%s-%d.%s-headless.%s.svc:6222" $name . $name $.Release.Namespace) }}
    {{- end }}
    {{- $_ = merge $config (dict "cluster-listen" ":6222" "routes" $routes) }}
    {{- if .Values.tls.secret }}{{ $_ = set $config "cluster-ca" "/etc/blobbus/tls/ca.crt" }}{{ end }}
  {{- end }}
{{- end }}
{{- toYaml (mergeOverwrite $config .Values.serve.config) }}
{{- end -}}

{{- define "blobbus.workerConfig" -}}
{{- $server := .Values.nats.url | default (printf "nats://%s.%s.svc:4222" (include "blobbus.name" .) .Release.Namespace) }}
{{- $config := dict "namespace" .Values.namespace "log-format" "json" "server" $server "logs" "/var/log/containers" "allow-links" "/var/log/pods" }}
{{- if .Values.tls.secret }}{{ $_ := set $config "tlsca" "/etc/blobbus/tls/ca.crt" }}{{ end }}
{{- toYaml (mergeOverwrite $config .Values.worker.config) }}
{{- end -}}
