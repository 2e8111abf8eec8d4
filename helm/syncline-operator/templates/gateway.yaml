{{- $gateway := dict "root" $ "component" "gateway" "values" .Values.gateway }}
{{- $host := include "location.host" . }}
{{- $tls := .Values.gateway.tls }}
{{- if and .Values.region.enabled (not (contains "{id}" $host)) }}
{{- fail "A region's tenants must not share an origin: set gateway.urlTemplate like https://{id}.eu.example.com" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "common.metadata" $gateway | nindent 2 }}
spec:
  {{- include "common.serving" $gateway | nindent 2 }}
  template:
    metadata: {{- include "common.podMetadata" $gateway | nindent 6 }}
    spec:
      {{- include "common.pod" $gateway | nindent 6 }}
      containers:
        - {{- include "common.container" $gateway | nindent 10 }}
          args:
            - gateway
            - --kubernetes
            - "--listen=[::]:4848"
            {{- if not .Values.region.enabled }}
            - --namespace={{ .Release.Namespace }}
            {{- end }}
            {{- if contains "{id}" $host }}
            - {{ print "--host-template=" $host | quote }}
            {{- end }}
            {{- with .Values.gateway.trustedProxies }}
            - {{ print "--trusted-proxies=" (join "," .) | quote }}
            {{- else }}
            {{- if eq .Values.gateway.service.type "ClusterIP" }}
            - --trusted-proxies=10.0.0.0/8,100.64.0.0/10,172.16.0.0/12,192.168.0.0/16,fc00::/7
            {{- end }}
            {{- end }}
            {{- if $tls.enabled }}
            - "--tls-listen=[::]:4443"
            - {{ print "--certificate-secret=" .Release.Namespace "/" (include "location.tlsSecret" .) | quote }}
            {{- with $tls.proxyProtocol }}
            - {{ print "--proxy-protocol=" (join "," .) | quote }}
            {{- end }}
            {{- if $tls.clusterIssuer }}
            - "--challenge-listen=[::]:4080"
            {{- end }}
            {{- end }}
          ports:
            - {name: http, containerPort: 4848}
            {{- if $tls.enabled }}
            - {name: https, containerPort: 4443}
            {{- if $tls.clusterIssuer }}
            - {name: challenges, containerPort: 4080}
            {{- end }}
            {{- end }}
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
---
{{ include "common.service" $gateway }}
---
{{ include "common.availability" $gateway }}
{{- if or .Values.ingress.enabled .Values.gatewayApi.enabled }}
{{- $host = required "ingress.enabled and gatewayApi.enabled need gateway.urlTemplate" (include "location.hostPattern" .) }}
{{- include "common.routes" (merge (dict "host" $host "annotations" (include "location.ingressAnnotations" . | fromJson)) $gateway) }}
{{- end }}
