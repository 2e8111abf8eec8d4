{{- if regexMatch "[:@][^/]*$" .Values.image.repository }}
{{- fail "image.repository takes no tag or digest. Leave it off, and give the version in image.tag." }}
{{- end }}
{{- if not (regexMatch "^https?://[^/?#]+/?$" .Values.publicUrl) }}
{{- fail "publicUrl takes a host of its own, with no path, like https://api.example.com" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "api.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "api.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "api.selector" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: [{{ range .Values.image.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "api.selector" . | nindent 14 }}
      containers:
        - name: api
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [api]
          # The later one wins.
          envFrom:
            - secretRef: {name: syncline-keys}
            - secretRef: {name: {{ quote .Values.existingSecret }}}
            {{- with .Values.stripeSecret }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          env:
            - {name: SYNCLINE_LISTEN, value: "0.0.0.0:8080"}
            - {name: SYNCLINE_METRICS_LISTEN, value: "0.0.0.0:9464"}
            - {name: ZERO_LOG_FORMAT, value: json}
            {{- range $name, $value := dict "SYNCLINE_PUBLIC_URL" .Values.publicUrl "SYNCLINE_MAIL_FROM" .Values.mailFrom "SYNCLINE_TRUSTED_PROXIES" (join "," .Values.trustedProxies) "SYNCLINE_OPERATOR_CHART" .Values.operatorChart "SYNCLINE_IMAGE_REPOSITORY" .Values.image.repository }}
            {{- with $value }}
            - {name: {{ $name }}, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          # It migrates its database, under a lock, before it answers. The old pods serve meanwhile.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "api.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "api.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "api.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "api.selector" . | nindent 6 }}
