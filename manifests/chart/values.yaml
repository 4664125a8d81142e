image:
  # No image is published. Build and push one with `make push IMAGE=REGISTRY/berth:0.3.0`.
  repository: mcp-berth
  tag: "" # The chart's appVersion, unless given.
  digest: "" # sha256:…, which takes the place of the tag.
  pullPolicy: ""
imagePullSecrets: [] # [{name: my-registry}]

# The servers' settings, as in docs/reference.md: BERTH_USAGE_INTERVAL is usageInterval.
settings:
  logLevel: info
  # sharedNamespaces: berth-system,mcp-orchestrator,mcp-servers
  # strategy: spread
  # usageInterval: 60s
  # alertThreshold: 80
  # schedulerName: berth

# On a first install, change and refuse no pod until you run `berth enforcement on`.
# Choose this if namespaces already have the label berth.mcp/account.
startInObserveMode: false

plans:
  # Create the Plans free, pro and enterprise where they are missing. One that exists is never changed.
  enabled: true

admission:
  replicas: 2
  resources:
    requests: {cpu: 200m, memory: 192Mi}
    limits: {memory: 1Gi} # No CPU limit: throttling here would slow every governed pod.
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  # For a pod network that the API server cannot reach. The next two ports must then be free on the nodes.
  hostNetwork: false
  port: 8443
  healthPort: 8080
  servicePort: 443

scheduler:
  # Without it, a pod that asks for a berth.mcp resource waits for the scheduler in settings.schedulerName.
  enabled: true
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: "" # The cluster's own version, unless given.
    digest: ""
  emulatedVersion: "" # Such as "1.33", while the API server emulates that. Helm finds it if it is connected.
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 4Gi} # It caches every pod and node.
  extenderResources:
    requests: {cpu: 200m, memory: 192Mi}
    limits: {memory: 1Gi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}

controller:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 1Gi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  # A ConfigMap whose ca.crt is the kubelets' CA, if that is not the cluster's own.
  kubeletCaConfigMap: ""

# For all of Berth's pods, and each of their containers.
podAnnotations: {}
podLabels: {}
extraEnv: [] # [{name: HTTPS_PROXY, value: "http://proxy:3128"}]

certificates:
  # berth: Berth makes and renews its own.
  # cert-manager: the chart adds the Issuers and Certificates.
  # secret: yours, for berth-admission.NAMESPACE.svc. Give both values below.
  source: berth
  secretName: "" # A Secret with tls.crt and tls.key.
  ca: "" # The issuer's certificate in PEM form: --set-file certificates.ca=ca.crt

networkPolicy:
  enabled: true

monitoring:
  # A PodMonitor and the alert rules. They need the Prometheus Operator's CRDs.
  enabled: false
  labels: {} # Those by which your Prometheus selects them.

# Leave the user and group to OpenShift, whose default constraints refuse fixed ones.
openshift: false
