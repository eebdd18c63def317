{{- if .Values.worker.enabled }}
{{- $login := list . (ternary .Values.nats.login .Values.worker.login (empty .Values.worker.login.type)) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "blobbus.name" . }}-worker
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "blobbus.labels" (list . "worker") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "blobbus.selector" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "blobbus.labels" (list . "worker") | nindent 8 }}
      annotations:
        checksum/config: {{ include "blobbus.workerConfig" . | sha256sum }}
    spec:
      {{- include "blobbus.pod" . | nindent 6 }}
      # Container runtimes write logs that only root can read.
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      nodeSelector: {{ toJson .Values.worker.nodeSelector }}
      tolerations: {{ toJson .Values.worker.tolerations }}
      containers:
        - name: worker
          {{- include "blobbus.container" . | nindent 10 }}
          args: [worker, --config=/etc/blobbus/config/worker.yaml]
          env:
            - name: BLOBBUS_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- include "blobbus.clientEnv" $login | indent 12 }}
          resources: {{ toJson .Values.worker.resources }}
          volumeMounts:
            {{- include "blobbus.mounts" $login | nindent 12 }}
            - {name: logs, mountPath: /var/log, readOnly: true}
      volumes:
        {{- include "blobbus.volumes" $login | nindent 8 }}
        - name: logs
          hostPath: {path: /var/log, type: Directory}
{{- end }}
