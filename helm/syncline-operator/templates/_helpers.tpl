{{/* These take $. */}}

{{- define "location.host" -}}
{{ regexReplaceAll "^https?://([^/:]+).*$" .Values.gateway.urlTemplate "${1}" | lower }}
{{- end }}

{{/* The name that covers every cluster's host. */}}
{{- define "location.hostPattern" -}}
{{ regexReplaceAll "^[^.]*\\{id\\}[^.]*" (include "location.host" .) "*" }}
{{- end }}

{{/* The Secret with the certificate for that name, if the gateway ends TLS. */}}
{{- define "location.tlsSecret" -}}
{{ .Values.gateway.tls.secret | default "syncline-gateway-certificate" }}
{{- end }}

{{/*
The annotations of every Ingress, as JSON. A WebSocket's reply must repeat a header of up to 8 KB, for which nginx has
4 KB. nginx refuses buffers whose sizes do not fit each other, so whoever sets the size sets the rest too.
*/}}
{{- define "location.ingressAnnotations" -}}
{{- $given := .Values.ingress.annotations }}
{{- $all := merge (deepCopy $given) (include "common.cloudAnnotations" . | fromJson) (dict "nginx.org/websocket-services" "syncline-gateway") }}
{{- if not (hasKey $given "nginx.ingress.kubernetes.io/proxy-buffer-size") }}
{{- $all = merge $all (dict "nginx.ingress.kubernetes.io/proxy-buffer-size" "16k" "nginx.ingress.kubernetes.io/proxy-busy-buffers-size" "16k") }}
{{- end }}
{{- if not (hasKey $given "nginx.org/proxy-buffer-size") }}
{{- $all = merge $all (dict "nginx.org/proxy-buffer-size" "16k" "nginx.org/proxy-buffers" "4 16k") }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{/* Takes a map, and gives its entries that are not empty, as JSON. */}}
{{- define "location.given" -}}
{{- $given := dict }}
{{- range $name, $value := . }}
{{- if $value }}{{ $_ := set $given $name $value }}{{ end }}
{{- end }}
{{- toJson $given }}
{{- end }}

{{/* What the operator adds to clusters' pods, as JSON. */}}
{{- define "location.pods" -}}
{{- $pods := pick .Values.clusters "podLabels" "podAnnotations" "extraEnv" "resources" }}
{{- $_ := set $pods "serviceAccountAnnotations" .Values.clusters.serviceAccount.annotations }}
{{- $_ := set $pods "metricsPort" .Values.monitoring.podMonitor }}
{{- if .Values.caBundle.configMap }}
{{- $_ := set $pods "caBundle" (dict "name" .Values.caBundle.configMap "key" .Values.caBundle.key) }}
{{- end }}
{{- include "location.given" $pods }}
{{- end }}

{{/* The operator's settings, as JSON. What is unset is left out, which an older image.tag needs. */}}
{{- define "location.settings" -}}
{{- $image := merge (dict "version" (include "common.version" .) "lowestVersion" .Values.clusters.lowestVersion) (omit .Values.image "tag") }}
{{- $ingress := dict "gatewayService" "syncline-gateway" "annotations" (include "location.ingressAnnotations" . | fromJson) "className" (.Values.ingress.className | default nil) "clusterIssuer" (.Values.ingress.clusterIssuer | default nil) }}
{{- $settings := dict "namespace" .Release.Namespace "image" (include "location.given" $image | fromJson) "ingress" $ingress "allow" (include "location.given" .Values.allow | fromJson) "urlTemplate" .Values.gateway.urlTemplate "pods" (include "location.pods" . | fromJson) }}
{{- if .Values.region.enabled }}
{{- $_ := set $settings "region" (pick .Values.region "allowedRanges" "deniedRanges") }}
{{- $_ := set $settings "extraEgress" .Values.region.extraEgress }}
{{- end }}
{{- with .Values.gatewayApi }}
{{- if .enabled }}
{{- $rules := include "common.routeRules" (dict "root" $ "component" "gateway") | fromJsonArray }}
{{- $api := dict "parentRef" (include "common.parentRef" $ | fromJson) "rules" $rules "port" .port "annotations" .annotations "listenerSets" .listenerSets "clusterIssuer" (.clusterIssuer | default nil) "besideIngress" $.Values.ingress.enabled }}
{{- $_ := set $settings "gatewayApi" $api }}
{{- end }}
{{- end }}
{{- with .Values.gateway.tls }}
{{- if .enabled }}
{{- $_ := set $settings "gatewayTls" (dict "serviceAccount" "syncline-gateway" "clusterIssuer" (.clusterIssuer | default nil) "besideIngress" $.Values.ingress.enabled) }}
{{- end }}
{{- end }}
{{- $clusters := pick .Values.clusters "storageClass" "nodeSelector" "tolerations" "affinity" "priorityClassName" "monitoringNamespaces" "connectionsPerWorker" }}
{{- include "location.given" (merge $settings $clusters) }}
{{- end }}
