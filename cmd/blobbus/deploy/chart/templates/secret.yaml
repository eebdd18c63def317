{{- if not .Values.existingSecret }}
{{- $stored := dig "data" dict (lookup "v1" "Secret" .Release.Namespace (include "blobbus.name" .)) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "blobbus.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "blobbus.labels" (list . "serve") | nindent 4 }}
data:
  {{- range ternary (list "http-token" "token" "cluster-token") (list "http-token") (empty .Values.nats.url) }}
  {{ . }}: {{ get $stored . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
