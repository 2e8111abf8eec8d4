{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := (urlParse $.Values.publicUrl).hostname }}
{{- $annotations := deepCopy .annotations }}
{{- if and .clusterIssuer (not .tlsSecret) }}
{{- $_ := set $annotations "cert-manager.io/cluster-issuer" .clusterIssuer }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "api.metadata" $ | nindent 2 }}
  annotations: {{ toJson $annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- if or .tlsSecret .clusterIssuer }}
      secretName: {{ .tlsSecret | default "syncline-api-tls" | quote }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: syncline-api, port: {name: http}}}}
{{- end }}
{{- end }}
