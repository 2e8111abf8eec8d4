{{/*
What both charts share. The chart syncline links to this file.

Unless it says otherwise, each takes a workload: (dict "root" $ "component" NAME "values" ITS_VALUES).
Names are fixed, so a namespace holds one release of each chart.
*/}}

{{- define "common.selector" -}}
app.kubernetes.io/name: {{ .root.Chart.Name }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* Also takes a "name", and "labels" to add. */}}
{{- define "common.metadata" -}}
{{- $release := dict "app.kubernetes.io/instance" .root.Release.Name "app.kubernetes.io/managed-by" .root.Release.Service -}}
name: {{ .name | default (print "syncline-" .component) }}
labels: {{ merge (include "common.selector" . | fromYaml) $release (.labels | default dict) .root.Values.commonLabels | toJson }}
{{- end }}

{{/* Takes $. */}}
{{- define "common.version" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "common.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "common.metadata" . | nindent 2 }}
  annotations: {{ toJson .values.serviceAccount.annotations }}
{{- end }}

{{/* Also takes "annotations" to add. */}}
{{- define "common.podMetadata" -}}
{{- $own := dict "kubectl.kubernetes.io/default-container" .component -}}
labels: {{ merge (include "common.selector" . | fromYaml) .values.podLabels .root.Values.commonLabels | toJson }}
annotations: {{ merge $own (.annotations | default dict) .values.podAnnotations | toJson }}
{{- end }}

{{/* A pod's spec but for its containers. Also takes the "account" to run as. */}}
{{- define "common.pod" -}}
serviceAccountName: {{ .account | default (print "syncline-" .component) }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick .values "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- if not .values.topologySpreadConstraints }}
topologySpreadConstraints:
  {{- range $key := list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "common.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}
{{- $volumes := .values.extraVolumes }}
{{- with .root.Values.caBundle }}
{{- if .configMap }}
{{- $volumes = append $volumes (dict "name" "ca" "configMap" (dict "name" .configMap "items" (list (dict "key" .key "path" "ca.crt")))) }}
{{- end }}
{{- end }}
{{- with $volumes }}
volumes: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Also takes "env", as a map of names to text or to a valueFrom, and the "secrets" to read more from. */}}
{{- define "common.container" -}}
{{- $image := .root.Values.image }}
{{- if regexMatch "[:@][^/]*$" $image.repository }}
{{- fail "image.repository takes no tag or digest. Leave it off, and give them in image.tag and image.digest." }}
{{- end }}
{{- $env := merge (dict "SYNCLINE_METRICS_LISTEN" "[::]:9464" "ZERO_LOG_FORMAT" "json") (.env | default dict) }}
{{- $mounts := .values.extraVolumeMounts }}
{{- if .root.Values.caBundle.configMap }}
{{- $_ := set $env "SSL_CERT_DIR" "/etc/ssl/certs:/etc/syncline-ca" }}
{{- $mounts = append $mounts (dict "name" "ca" "mountPath" "/etc/syncline-ca" "readOnly" true) }}
{{- end }}
{{- range .values.extraEnv }}
{{- $_ := unset $env .name }}
{{- end -}}
name: {{ .component }}
image: {{ list (print $image.repository ":" (include "common.version" .root)) $image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{ toJson .values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- with .secrets }}
# The later one wins.
envFrom:
  {{- range compact . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
env:
  {{- range $name, $value := $env }}
  {{- with $value }}
  - {{ dict "name" $name (kindIs "map" . | ternary "valueFrom" "value") . | toJson }}
  {{- end }}
  {{- end }}
  {{- range .values.extraEnv }}
  - {{ toJson . }}
  {{- end }}
{{- with $mounts }}
volumeMounts: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The spec of a Deployment that clients reach, but for its template. */}}
{{- define "common.serving" -}}
{{- if not .values.autoscaling.enabled -}}
replicas: {{ .values.replicas }}
{{ end -}}
strategy:
  rollingUpdate: {maxUnavailable: 0}
selector:
  matchLabels: {{- include "common.selector" . | nindent 4 }}
{{- end }}

{{/* The objects that keep such a Deployment available. */}}
{{- define "common.availability" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "common.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "common.selector" . | nindent 6 }}
{{- with .values.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "autoscaling.minReplicas must not exceed autoscaling.maxReplicas" }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "common.metadata" $ | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: syncline-{{ $.component }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  behavior: {{ toJson .behavior }}
  metrics:
    {{- range $resource, $average := .targets }}
    - type: ContainerResource
      containerResource:
        name: {{ $resource }}
        container: {{ $.component }}
        target: {type: AverageValue, averageValue: {{ toJson $average }}}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The Service in front of it, and what a cloud's load balancer needs to know of that. */}}
{{- define "common.service" -}}
{{- $name := print "syncline-" .component }}
{{- $service := .values.service }}
{{- $isGke := eq .root.Values.loadBalancer "gke" }}
{{- $annotations := deepCopy $service.annotations }}
{{- if and $service.loadBalancerSourceRanges (ne $service.type "LoadBalancer") }}
{{- fail "service.loadBalancerSourceRanges limits only a Service of type LoadBalancer. Behind an Ingress or a Gateway, set the ranges there." }}
{{- end }}
{{- if and $isGke .root.Values.ingress.enabled }}
{{- $annotations = merge $annotations (dict "cloud.google.com/backend-config" (dict "default" $name | toJson) "cloud.google.com/neg" `{"ingress":true}`) -}}
apiVersion: cloud.google.com/v1
kind: BackendConfig
metadata: {{- include "common.metadata" . | nindent 2 }}
spec:
  # This bounds a WebSocket's whole life.
  timeoutSec: 86400
  connectionDraining: {drainingTimeoutSec: 30}
  healthCheck: {type: HTTP, requestPath: /readyz}
---
{{ end }}
{{- if and $isGke .root.Values.gatewayApi.enabled -}}
apiVersion: networking.gke.io/v1
kind: GCPBackendPolicy
metadata: {{- include "common.metadata" . | nindent 2 }}
spec:
  targetRef: {group: "", kind: Service, name: {{ $name }}}
  default:
    timeoutSec: 86400
    connectionDraining: {drainingTimeoutSec: 30}
---
apiVersion: networking.gke.io/v1
kind: HealthCheckPolicy
metadata: {{- include "common.metadata" . | nindent 2 }}
spec:
  targetRef: {group: "", kind: Service, name: {{ $name }}}
  default:
    config: {type: HTTP, httpHealthCheck: {requestPath: /readyz}}
---
{{ end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "common.metadata" . | nindent 2 }}
  annotations: {{ toJson $annotations }}
spec:
  {{- range $field, $value := omit $service "annotations" }}
  {{- with $value }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector: {{- include "common.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- end }}

{{/* Takes $. The annotations that fit a cloud's timeouts and health checks to ours, as JSON. */}}
{{- define "common.cloudAnnotations" -}}
{{- $aws := dict
  "alb.ingress.kubernetes.io/target-type" "ip"
  "alb.ingress.kubernetes.io/healthcheck-path" "/readyz"
  "alb.ingress.kubernetes.io/load-balancer-attributes" "idle_timeout.timeout_seconds=300" }}
{{- $azure := dict
  "appgw.ingress.kubernetes.io/request-timeout" "300"
  "appgw.ingress.kubernetes.io/health-probe-path" "/readyz"
  "appgw.ingress.kubernetes.io/connection-draining" "true" }}
{{- get (dict "aws" $aws "azure" $azure) .Values.loadBalancer | default dict | toJson }}
{{- end }}

{{/* The rules of an HTTPRoute to the Service, as JSON. */}}
{{- define "common.routeRules" -}}
{{- $rule := dict "backendRefs" (list (dict "name" (print "syncline-" .component) "port" 80)) }}
{{- /* Envoy would end streams and long polls at 15 seconds. GKE takes its timeout from a policy. */}}
{{- if ne .root.Values.loadBalancer "gke" }}
{{- $_ := set $rule "timeouts" (dict "request" "0s") }}
{{- end }}
{{- list $rule | toJson }}
{{- end }}

{{/* Takes $. A route's reference to the Gateway's HTTPS listeners, as JSON. */}}
{{- define "common.parentRef" -}}
{{- with .Values.gatewayApi }}
{{- $name := required "gatewayApi.enabled needs gatewayApi.name, the Gateway to attach to" .name }}
{{- $listener := empty .sectionName | ternary (dict "port" .port) (dict "sectionName" .sectionName) }}
{{- merge (dict "name" $name "namespace" (.namespace | default $.Release.Namespace)) $listener | toJson }}
{{- end }}
{{- end }}

{{/* The Ingress and the HTTPRoute. Also takes their "host", and the Ingress's "annotations". */}}
{{- define "common.routes" -}}
{{- with .root.Values.ingress }}
{{- if .enabled }}
{{- $annotations := deepCopy $.annotations }}
{{- if and .clusterIssuer (not .tlsSecret) }}
{{- $_ := set $annotations "cert-manager.io/cluster-issuer" .clusterIssuer }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "common.metadata" $ | nindent 2 }}
  annotations: {{ toJson $annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $.host }}]
      {{- if or .tlsSecret .clusterIssuer }}
      secretName: {{ .tlsSecret | default (print "syncline-" $.component "-tls") | quote }}
      {{- end }}
  rules:
    - host: {{ quote $.host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: syncline-{{ $.component }}, port: {name: http}}}}
{{- end }}
{{- end }}
{{- if .root.Values.gatewayApi.enabled }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "common.metadata" . | nindent 2 }}
  annotations: {{ toJson .root.Values.gatewayApi.annotations }}
spec:
  parentRefs: [{{ include "common.parentRef" .root }}]
  hostnames: [{{ quote .host }}]
  rules: {{ include "common.routeRules" . }}
{{- end }}
{{- end }}

{{/* Takes $. */}}
{{- define "common.extraObjects" -}}
{{- range .Values.extraObjects }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
