{{- $monitor := .Values.serviceMonitor -}}
{{- if $monitor.enabled -}}
{{- if and .Values.tls.existingSecret (not $monitor.tlsConfig) }}
{{- fail "Prometheus reaches pods by address, so with tls.existingSecret set serviceMonitor.tlsConfig.serverName" }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "autometer.metadata" . | nindent 2 }}
    {{- with $monitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # Names the job autometer, as the rules expect, whatever the release is called.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "autometer.selector" . | nindent 6 }}
  endpoints:
    - port: api
      path: /metrics
      scheme: {{ include "autometer.scheme" . }}
      interval: {{ $monitor.interval }}
      authorization:
        credentials:
          name: {{ $monitor.existingSecret | quote }}
          key: {{ $monitor.key | quote }}
      {{- with $monitor.tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
{{- end }}
