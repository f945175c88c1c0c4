apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "autometer.metadata" . | nindent 2 }}
data:
  collector.toml: {{ .Values.config | toJson }}
