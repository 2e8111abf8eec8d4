{{- if .Values.monitoring.serviceMonitor }}
{{- /* Apart from the gateway's Service, which may be public. */}}
apiVersion: v1
kind: Service
metadata: {{- include "location.metadata" (dict "root" $ "component" "location-metrics") | nindent 2 }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: syncline-operator}
  ports:
    - {name: metrics, port: 9464}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: syncline-operator, labels: {{ toJson .Values.monitoring.labels }}}
spec:
  selector:
    matchLabels: {{- include "location.selector" (dict "component" "location-metrics") | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.rules }}
{{- $here := printf "namespace=%q" .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: syncline-operator, labels: {{ toJson .Values.monitoring.labels }}}
spec:
  groups:
    - name: syncline-location
      rules:
        - alert: SynclineClusterDegraded
          expr: syncline_operator_cluster{ {{- $here }}, phase="degraded"} == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The cluster {{ `{{ $labels.cluster }}` }} is degraded. `kubectl get syncclusters` gives the reason.
        - alert: SynclineClusterStuck
          expr: syncline_operator_cluster{ {{- $here }}, phase=~"provisioning|deleting"} == 1
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: The cluster {{ `{{ $labels.cluster }}` }} has been {{ `{{ $labels.phase }}` }} for half an hour.
        - alert: SynclineOperatorDown
          expr: absent(up{ {{- $here }}, container="operator"} == 1)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: No operator is running. Clusters keep serving, but nothing changes or is reported.
        - alert: SynclineGatewayDown
          expr: absent(up{ {{- $here }}, container="gateway"} == 1)
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: No gateway is running, so no client can connect.
{{- end }}
