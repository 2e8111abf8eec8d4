image:
  # Required, without a tag. Every pod runs this image, whatever the control plane says.
  repository: ""
  # The chart's appVersion by default. New clusters get it too; running ones keep theirs.
  tag: ""
  # As sha256:…. It pins the image of that version, for clusters too.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. A region copies them into each tenant's namespace.
  pullSecrets: []

# A ConfigMap of PEM certificates that every pod trusts besides the image's. It is at /etc/syncline-ca/ca.crt.
caBundle:
  configMap: ""
  key: ca.crt

# For every object that the chart renders, and for their pods.
commonLabels: {}
# More manifests to install, such as a NetworkPolicy or an ExternalSecret.
extraObjects: []

# Without a url, the operator serves only the SyncCluster objects that you write.
controlPlane:
  url: ""
  # Allows an http:// url. Passwords and keys then travel unencrypted.
  insecure: false
  # Works once. The operator then keeps a key of its own in the Secret syncline-agent.
  enrolmentToken: ""
  # A Secret with any of SYNCLINE_ENROLMENT_TOKEN, SYNCLINE_PROXY_URL and SYNCLINE_CA_BUNDLE, in place of those values.
  existingSecret: ""
  # An http:// or https:// proxy, with credentials if it needs them.
  proxyUrl: ""
  # PEM certificates to trust besides the image's, for the proxy and the control plane.
  caBundle: ""

# What the control plane's clusters may name. An empty list allows nothing. A region has no lists.
# Removing an entry pauses the clusters that use it.
allow:
  # Secrets in this namespace, for upstream_secret and domains' certificates.
  secrets: []
  # Hosts of the app's endpoints and web origins, such as api.example.com or "*.example.com".
  # With https:// in front, the host is allowed over HTTPS only. Give no port or path.
  hosts: []
  # Headers that may pass from clients, or from their connection requests, to the app.
  headers: []
  # Custom domains.
  domains: []
  # Whether clusters may bring their own certificate authorities: upstream_ca and endpoint_ca.
  authorities: false
  # The most that clusters' `columns` may allow. Unset, it is `all`: any column but a credential.
  # `syncline columns` prints a list. Give it with --set-literal or --set-file.
  # columns: users(id,name),messages(id,body)
  # The public keys of the locations, ours or yours, that may get all the synced rows of a cluster here.
  # Removing one ends its access at once, and pauses nothing.
  readLocations: []
  # The locations whose clusters may have a read location here, as {publicKey: …, host: "*.eu.example.com"}.
  homes: []

# For the service's own locations, where tenants are strangers. It needs cluster-wide rights.
region:
  enabled: false
  # Private ranges, in CIDR form, that tenants' URLs may lead to.
  allowedRanges: []
  # The ranges of the region's VPC, pods and Services that look public, which tenants must not reach.
  # With IPv6 that is all of them, and no tenant starts until they are listed. allowedRanges wins.
  deniedRanges: []
  # More egress rules for tenants' network policies, such as one for your OTLP collector. Unlike allowedRanges, these
  # open nothing to tenants' URLs.
  extraEgress: []

clusters:
  # No cluster runs a version below this.
  lowestVersion: 0.1.0
  # For new clusters. The default class if empty.
  storageClass: ""
  # These four apply to each pod when it is next replaced.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # A change to these five, to caBundle or to monitoring.podMonitor replaces every cluster's pods in turn.
  podLabels: {}
  podAnnotations: {}
  # A valueFrom names a Secret or a ConfigMap in this namespace.
  extraEnv: []
  # By size, such as {small: {requests: {cpu: 250m}}}. The limits on CPU and memory are always the size's.
  resources: {}
  serviceAccount:
    annotations: {}
  # Namespaces whose pods may reach clusters' nodes, such as Prometheus's.
  monitoringNamespaces: []
  # Adds workers at this many connections each, where a cluster's size would allow more.
  # connectionsPerWorker: 1000

operator:
  # One leads, and the others wait. With only one, nothing heals until it has been moved off a dead machine.
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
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
    annotations: {}

gateway:
  # Clusters' URLs: https://{id}.sync.example.com, or https://sync.example.com/{id}.
  urlTemplate: ""
  # The ranges of the proxies in front, whose X-Forwarded-For is believed. If empty: all private ranges
  # for a ClusterIP Service, which outsiders reach only through a proxy, and none for another type.
  trustedProxies: []
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 2Gi}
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
    annotations: {}
  # It takes the place of replicas, and needs metrics-server.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # What a pod should use on average.
    targets: {cpu: 500m, memory: 1Gi}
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
  # The gateway ends TLS itself, behind the Service syncline-gateway-tls. It then needs no Ingress.
  tls:
    enabled: false
    # The certificate for the host of urlTemplate. Without it, clusterIssuer is asked.
    secret: ""
    # A ClusterIssuer of cert-manager, for that host and for custom domains. It opens port 80 to its challenges.
    clusterIssuer: ""
    # The ranges of a load balancer that connects from its own addresses. Set it to send the PROXY protocol.
    proxyProtocol: []
    service:
      type: LoadBalancer
      annotations: {}
      loadBalancerSourceRanges: []
      loadBalancerClass: ""
      # Local keeps the addresses of clients whose packets the load balancer passes on.
      externalTrafficPolicy: Local
      ipFamilyPolicy: ""

# All but enabled and tlsSecret also apply to the Ingress of each custom domain.
ingress:
  # Routes the host of gateway.urlTemplate to the gateway.
  enabled: false
  className: ""
  # They override those that the chart adds for nginx and for loadBalancer.
  annotations: {}
  # The certificate for that host. Without it, clusterIssuer is asked.
  tlsSecret: ""
  # A ClusterIssuer of cert-manager.
  clusterIssuer: ""

gatewayApi:
  # Routes the host of gateway.urlTemplate with an HTTPRoute. The Gateway needs an HTTPS listener for it.
  enabled: false
  # The Gateway, which is in this namespace by default.
  name: ""
  namespace: ""
  # The port of its HTTPS listeners, or else the name of the one to use.
  port: 443
  sectionName: ""
  annotations: {}
  # Gives each custom domain that has a certificate a ListenerSet, which the Gateway must allow. Otherwise its
  # HTTPRoute uses the Gateway's own listeners.
  listenerSets: true
  # A ClusterIssuer of cert-manager, for custom domains.
  clusterIssuer: ""

# If a cloud's own load balancer serves the Ingress or the Gateway: aws, azure or gke. It sets that one's timeouts and
# health checks.
loadBalancer: ""

monitoring:
  # These need the Prometheus operator. The first scrapes the operator and the gateway, and the second clusters' nodes.
  serviceMonitor: false
  podMonitor: false
  rules: false
  labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
