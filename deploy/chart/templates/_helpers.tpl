{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "weir.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "weir.selector" . | nindent 2 }}
{{- end }}

{{/* As weir derives it from its first scheduler name. */}}
{{- define "weir.lease" -}}
{{- $name := regexReplaceAll "[^a-z0-9]" (first .Values.schedulerNames | lower) "-" | trunc 200 -}}
{{ regexReplaceAll "^-+" (printf "%s-leader" $name) "" }}
{{- end }}
