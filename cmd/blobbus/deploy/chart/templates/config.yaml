apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "blobbus.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "blobbus.labels" (list . "serve") | nindent 4 }}
data:
  serve.yaml: | {{- include "blobbus.serveConfig" . | nindent 4 }}
  {{- if .Values.worker.enabled }}
  worker.yaml: | {{- include "blobbus.workerConfig" . | nindent 4 }}
  {{- end }}
