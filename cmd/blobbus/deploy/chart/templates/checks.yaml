{{- /* This file makes nothing. It refuses values that cannot work. */}}
{{- $replicas := int (include "blobbus.replicas" .) }}
{{- range $name, $login := dict "nats.login" .Values.nats.login "worker.login" .Values.worker.login }}
  {{- if ne (empty $login.type) (empty $login.secret) }}
    {{- fail (printf "%s.type and %s.secret go together" $name $name) }}
  {{- else if and $login.type (not $.Values.nats.url) }}
    {{- fail (printf "%s is for your own NATS: set nats.url too" $name) }}
  {{- end }}
{{- end }}
{{- if and .Values.tls.clientCertificate (not (and .Values.tls.secret .Values.nats.url)) }}
  {{- fail "tls.clientCertificate needs tls.secret and nats.url" }}
{{- end }}
{{- if regexMatch "@" .Values.nats.url }}
  {{- fail "nats.url has a login, which would be stored in a ConfigMap: use nats.login" }}
{{- end }}
{{- range $key := list "token" "password" "http-token" "cluster-token" }}
  {{- if or (hasKey $.Values.serve.config $key) (hasKey $.Values.worker.config $key) }}
    {{- fail (printf "the config key %s would be stored in a ConfigMap: use existingSecret or nats.login" $key) }}
  {{- end }}
{{- end }}
{{- if not .Values.nats.url }}
  {{- if not (has $replicas (list 1 3 5)) }}
    {{- fail "serve.replicas must be 1, 3 or 5 for the StatefulSet, so that a majority survives a failure" }}
  {{- end }}
  {{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (include "blobbus.name" .) }}
    {{- if ne (int .spec.replicas) $replicas | and (gt (int .spec.replicas) 0) }}
      {{- fail (printf "the StatefulSet has %d pods, and its data cannot follow a change to %d: back it up, and restore into a new release" (int .spec.replicas) $replicas) }}
    {{- end }}
  {{- end }}
{{- end }}
