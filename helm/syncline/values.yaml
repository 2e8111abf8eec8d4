image:
  # Required, without a tag. Customers' locations are told to use it too.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  # As sha256:…. It pins the image.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# A ConfigMap of PEM certificates that every pod trusts besides the image's. It is at /etc/syncline-ca/ca.crt.
caBundle:
  configMap: ""
  key: ca.crt

# For every object that the chart renders, and for their pods.
commonLabels: {}
# More manifests to install, such as a NetworkPolicy or an ExternalSecret.
extraObjects: []

# Required. Where people and agents reach the dashboard and the API, such as https://console.example.com.
publicUrl: ""

# Required: a Secret with SYNCLINE_DATABASE_URL and SYNCLINE_SMTP_URL. It may hold any other variable
# of `syncline api`. With SYNCLINE_ENCRYPTION_KEYS it overrides the key that this chart generates.
existingSecret: ""

# A Secret with SYNCLINE_ENCRYPTION_KEYS, which may be existingSecret. The chart then generates no key, and renders the
# same every time. Tools that only render templates, such as Argo CD, need it.
existingKeysSecret: ""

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
extraVolumes: []
extraVolumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
# If empty, pods spread over zones and machines.
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}
serviceAccount:
  # With any, the API gets an account of its own in place of the namespace's default.
  annotations: {}

# It takes the place of replicas, and needs metrics-server.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # What a pod should use on average.
  targets: {cpu: 500m}
  behavior:
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 120}]

service:
  type: ClusterIP
  annotations: {}
  # The only ranges that may connect, for the type LoadBalancer.
  loadBalancerSourceRanges: []
  loadBalancerClass: ""
  externalTrafficPolicy: ""
  ipFamilyPolicy: ""

ingress:
  # Routes the host of publicUrl to the dashboard and the API.
  enabled: false
  className: ""
  annotations: {}
  # The certificate for that host. Without it, clusterIssuer is asked.
  tlsSecret: ""
  # A ClusterIssuer of cert-manager.
  clusterIssuer: ""

gatewayApi:
  # Routes the host of publicUrl with an HTTPRoute. The Gateway needs an HTTPS listener for it.
  enabled: false
  # The Gateway, which is in this namespace by default.
  name: ""
  namespace: ""
  # The port of its HTTPS listeners, or else the name of the one to use.
  port: 443
  sectionName: ""
  annotations: {}

# If a cloud's own load balancer serves the Ingress or the Gateway: aws, azure or gke. It sets that one's timeouts and
# health checks.
loadBalancer: ""

# These need the Prometheus operator.
monitoring:
  serviceMonitor: false
  rules: false
  labels: {}
