{{- if .Values.prometheusRule.rules -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "autometer.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    {{- (fromYaml .Values.prometheusRule.rules).groups | required "prometheusRule.rules is not a rule file" | toYaml | nindent 4 }}
{{- end }}
