# A config with every feature on: SANDBAR_CONFIG=examples/everything.yaml npx cdk8s synth
domain: sandbox.example.com
extraDomains: [sandbox.example.org]
namespace: agents
sandboxIdPrefix: eu-

image:
  registry: registry.example.com/platform
  tag: '1.0'
  pullSecrets: [registry-login]

ingress:
  className: nginx
  annotations: { nginx.ingress.kubernetes.io/proxy-read-timeout: '7200' }
  issuer: { name: public-acme }

certManager:
  enabled: true
  bundle:
    namespaceSelector: { matchLabels: { example.com/agents: 'true' } }

keys:
  adminKeySecret: e2b-admin
  adminKeyEntry: key
  masterKeySecret: sandbar-master
  mysqlSecret: sandbar-mysql

tokens:
  keysSecret: sandbar-signing
  trafficValidity: 24h
  identityAudience: sts.example.com
  oidc:
    discoveryUrl: https://id.example.com/.well-known/openid-configuration
    clientSecret: sandbar-oidc
    caConfigMap: company-ca

mutualTls: true
caBundle: company-ca

state:
  maxSize: 50Gi
  maxFiles: 5000000
  insecureRegistries: ['registry.internal:5000']
  s3:
    bucket: sandboxes
    prefix: eu/
    endpoint: https://objects.example.com
    pathStyle: true
    credentialsSecret: sandboxes-bucket

monitoring:
  serviceMonitors: true
  alerts: true
  dashboard: true
  perObject: true
  sandboxLabels: [app]
  labels: { release: prometheus }
  namespace: monitoring

tracing:
  endpoint: https://otel-collector.monitoring:4318
  sampleRatio: 0.1
  headersSecret: otlp-headers
  caConfigMap: otlp-ca

isolation:
  allowTo: [10.0.10.0/24]
  allowFrom: [10.0.0.0/24]

workloads:
  logLevel: warn
  profiling: true
  replicas: 3
  resources:
    requests: { cpu: 500m, memory: 512Mi }
    limits: { cpu: 2, memory: 1Gi }
  labels: { team: platform }
  annotations: { example.com/owner: platform }
  podLabels: { team: platform }
  podAnnotations: { example.com/logs: json }
  podSecurityContext: { runAsUser: 10001, fsGroup: 2000 }
  nodeSelector: { example.com/role: system }
  tolerations: [{ key: example.com/system, operator: Exists, effect: NoSchedule }]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 10
          preference:
            matchExpressions: [{ key: example.com/spot, operator: DoesNotExist }]
  priorityClassName: system-cluster-critical
  preStopSleepSeconds: 10
  kubeQps: 500

controller:
  replicas: 2
  sandboxWorkers: 500
  serviceAccount: { name: sandbar-controller, annotations: { example.com/identity: controller } }

manager:
  hostNetwork: true
  maxTimeoutSeconds: 86400
  service: { port: 80 }

gateway:
  image: { digest: 'sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef' }
  antiAffinity: { type: hard, topologyKey: topology.kubernetes.io/zone }
  readinessProbe: { periodSeconds: 2 }
  requireAccessToken: true
  maxConnections: 80000
  initContainer: { enabled: true }
  service: { type: LoadBalancer, port: 80, annotations: { example.com/internal: 'true' } }

egress:
  caSecret: sandbar-own-ca
  secrets: [{ namespace: team-a, name: example-api }]
  auditHosts: [audit.security.svc]
  credentialProvider: { url: 'https://credentials.example.com', tlsSecret: provider-client }

nodeAgent:
  containerdSocket: /run/k3s/containerd/containerd.sock

runtimes:
  proxy-settings:
    mainContainer:
      env: [{ name: HTTPS_PROXY, value: 'http://10.0.10.1:3128' }]

namespaces:
  - { name: team-b, podSecurity: restricted }

pools:
  - name: base
    namespace: team-a
    image: { repository: sandbar-base }
    replicas: 10
    runtimes: [agent-runtime, proxy-settings]
  - name: code-interpreter-v1
    namespace: team-a
    image: { repository: sandbar-code-interpreter }
    readyPort: 49999
    autoscaler:
      minReplicas: 2
      maxReplicas: 50
      capacityPolicy: { targetAvailable: 5, tolerance: 20% }
      cronPolicies:
        - { name: morning, schedule: 0 8 * * 1-5, timeZone: Europe/Paris, targetReplicas: 20 }
  - name: python
    image: python:3.13
    command: [sleep, infinity]
    env: { PYTHONUNBUFFERED: '1' }
    replicas: 2
    nodeSelector: { example.com/role: sandboxes }
    podLabels: { tier: gold }
