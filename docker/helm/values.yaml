# docs/kubernetes.md has examples.

# The image that you built from docker/Dockerfile, with its tag. Required.
image: ""
imagePullSecrets: []

# More than one needs etcd.endpoints.
replicas: 1

# Any setting of docs/configuration.md that is not secret. A port that you add joins the Service.
settings:
  default_user: admin

# Secret settings, such as default_pass, cluster_secret and etcd_password. Give their values here,
secrets: {}
# or name a Secret of yours, and list its keys. Each key is the name of a setting.
existingSecret:
  name: ""
  keys: []

# Definitions to load at every start. They hold the users, in place of default_user.
definitions:
  content: # As YAML, or as the text of a JSON file.
  secretName: "" # Or a Secret with definitions.json.

tls:
  secretName: "" # A Secret with tls.crt and tls.key, for clients and the web UI.

etcd:
  endpoints: [] # The URL of every member. Setting this makes a cluster.
  caSecretName: "" # A Secret with ca.crt.
  certSecretName: "" # A Secret with tls.crt and tls.key, to present to etcd.

cluster:
  # A Secret with tls.crt, tls.key and ca.crt, for traffic between the nodes.
  tlsSecretName: ""
  # Or let the nodes talk without TLS.
  plaintext: false
  # With `preferred`, nodes may share a machine.
  antiAffinity: required

# More Secrets to mount, for settings that name files. `ldap: NAME` appears in /etc/leveret/ldap.
extraMounts: {}

storage:
  size: 10Gi
  className: ""

# Publishers are blocked at 40% of the memory limit, unless settings.memory_limit says otherwise.
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 1Gi}

service:
  type: ClusterIP
  annotations: {}

serviceMonitor:
  enabled: false
  labels: {}

# A node answers no probe while it loads its data, at its start or when it is elected.
probes:
  startup: {periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 900}
  liveness: {periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 30}
  readiness: {periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 3}

# How long a pod goes on serving before it gets SIGTERM, while the Service stops sending it clients.
drainSeconds: 5
# The pause between the pods of a rolling update, in which DNS caches forget the old address.
minReadySeconds: 30

podAnnotations: {}
nodeSelector: {}
tolerations: []
