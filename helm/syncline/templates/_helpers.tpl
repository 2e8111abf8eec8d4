{{- define "api.selector" -}}
app.kubernetes.io/name: syncline
app.kubernetes.io/component: api
{{- end }}

{{/* The name is fixed: a namespace holds one control plane. */}}
{{- define "api.metadata" -}}
name: syncline-api
labels:
  {{- include "api.selector" . | nindent 2 }}
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
