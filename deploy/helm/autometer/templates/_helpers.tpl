{{- define "autometer.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "autometer.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "autometer.labels" -}}
{{ include "autometer.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Ends with the labels, so that a caller can add its own. */}}
{{- define "autometer.metadata" -}}
name: {{ include "autometer.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "autometer.labels" . | nindent 2 }}
{{- end }}

{{- define "autometer.scheme" -}}
{{- empty .Values.tls.existingSecret | ternary "http" "https" }}
{{- end }}

{{- define "autometer.image" -}}
{{- $image := .Values.image }}
{{- if $image.digest }}{{ $image.repository }}@{{ $image.digest }}
{{- else }}{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end }}
{{- end }}
