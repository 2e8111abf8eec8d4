image:
  # Required, without a tag. Customers' locations are told to use it too.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Required. Where people and agents reach the dashboard and the API, such as https://console.example.com.
publicUrl: ""

# Required: a Secret with SYNCLINE_DATABASE_URL and SYNCLINE_SMTP_URL. It may hold any other variable
# of `syncline api`. With SYNCLINE_ENCRYPTION_KEYS it overrides the key that this chart generates,
# which tools that only render templates need.
existingSecret: ""

# A Secret with SYNCLINE_STRIPE_KEY and SYNCLINE_STRIPE_WEBHOOK_SECRETS. It turns billing and the
# plans' limits on. Run `syncline stripe-setup` with the same key first.
stripeSecret: ""

# The sender of the API's mail. Required, unless SYNCLINE_SMTP_URL is `stdout`.
mailFrom: ""
# The ranges of the proxies in front, whose X-Forwarded-For is believed. Rate limits depend on it.
trustedProxies: []
# The chart that customers' `helm install` commands name, such as oci://example.com/syncline-operator.
operatorChart: ""

replicas: 2
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
extraEnv: []
nodeSelector: {}
tolerations: []

service:
  type: ClusterIP
  annotations: {}

ingress:
  # Routes the host of publicUrl to the dashboard and the API.
  enabled: false
  className: ""
  annotations: {}
  # The certificate for that host. Without it, clusterIssuer is asked.
  tlsSecret: ""
  # A ClusterIssuer of cert-manager.
  clusterIssuer: ""

# These need the Prometheus operator.
monitoring:
  serviceMonitor: false
  rules: false
  labels: {}
