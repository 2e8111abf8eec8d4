{{- $tls := .Values.gateway.tls }}
{{- if $tls.enabled }}
{{- $gateway := dict "root" $ "component" "gateway" "name" "syncline-gateway-tls" }}
{{- $service := deepCopy $tls.service }}
{{- if not (or $tls.secret $tls.clusterIssuer) }}
{{- fail "gateway.tls.enabled needs a certificate: set gateway.tls.secret or gateway.tls.clusterIssuer" }}
{{- end }}
{{- if and $service.loadBalancerSourceRanges (ne $service.type "LoadBalancer") }}
{{- fail "gateway.tls.service.loadBalancerSourceRanges limits only a Service of type LoadBalancer" }}
{{- end }}
{{- if eq $service.type "ClusterIP" }}
{{- $_ := unset $service "externalTrafficPolicy" }}
{{- else if not (or (eq $service.externalTrafficPolicy "Local") $tls.proxyProtocol) }}
{{- fail "The gateway would see nodes' addresses in place of clients'. Leave gateway.tls.service.externalTrafficPolicy at Local, or set gateway.tls.proxyProtocol." }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "common.metadata" $gateway | nindent 2 }}
  annotations: {{ toJson $service.annotations }}
spec:
  {{- range $field, $value := include "location.given" (omit $service "annotations") | fromJson }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
  selector: {{- include "common.selector" $gateway | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    {{- if $tls.clusterIssuer }}
    - {name: challenges, port: 80, targetPort: challenges}
    {{- end }}
{{- if not $tls.secret }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "common.metadata" $gateway | nindent 2 }}
spec:
  secretName: {{ include "location.tlsSecret" . }}
  dnsNames: [{{ include "location.hostPattern" . | required "gateway.tls.clusterIssuer needs gateway.urlTemplate" | quote }}]
  issuerRef: {kind: ClusterIssuer, name: {{ quote $tls.clusterIssuer }}}
{{- end }}
{{- /* These rights hold in this namespace only, even in a region. */}}
{{- range $component := list "operator" "gateway" }}
{{- $name := print "syncline-" $component "-tls" }}
{{- $metadata := include "common.metadata" (dict "root" $ "component" $component "name" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: syncline-{{ $component }}, namespace: {{ quote $.Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
{{- if eq $component "gateway" }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "location.tlsSecret" $ | quote }}], verbs: [list, watch]}
{{- if $tls.clusterIssuer }}
  - {apiGroups: [acme.cert-manager.io], resources: [challenges], verbs: [list, watch]}
{{- end }}
{{- else }}
{{- $manage := "[get, list, watch, create, patch, delete]" }}
  # It lets the gateway read each domain's Secret. Kubernetes lets it grant only rights that it has itself.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: {{ $manage }}}
{{- if $tls.clusterIssuer }}
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: {{ $manage }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
