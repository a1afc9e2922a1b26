# Three nodes behind HAProxy, on one machine, to try failover with. See docs/clustering.md.
#   export LEVERET_CLUSTER_SECRET=... LEVERET_DEFAULT_PASS=...
#   docker compose --file docker/cluster/compose.yaml up --build
name: leveret-cluster

x-settings: &settings
  LEVERET_ETCD: http://etcd:2379
  LEVERET_CLUSTER_SECRET: ${LEVERET_CLUSTER_SECRET:?choose a secret for the nodes to share}
  # The nodes talk only over this file's own network. Between machines, use cluster_tls_cert.
  LEVERET_CLUSTER_PLAINTEXT: "true"
  LEVERET_PROXY_FROM: 172.29.72.254
  LEVERET_DEFAULT_USER: admin
  LEVERET_DEFAULT_PASS: ${LEVERET_DEFAULT_PASS:?choose a password for the user admin}

x-node: &node
  image: leveret
  pull_policy: never
  depends_on: [etcd]
  restart: unless-stopped

services:
  node-a:
    <<: *node
    build:
      context: ../..
      dockerfile: docker/Dockerfile
    environment:
      <<: *settings
      LEVERET_NODE_NAME: a
      LEVERET_ADVERTISE: node-a
    volumes: ["node-a:/var/lib/rabbitmq"]

  node-b:
    <<: *node
    environment:
      <<: *settings
      LEVERET_NODE_NAME: b
      LEVERET_ADVERTISE: node-b
    volumes: ["node-b:/var/lib/rabbitmq"]

  node-c:
    <<: *node
    environment:
      <<: *settings
      LEVERET_NODE_NAME: c
      LEVERET_ADVERTISE: node-c
    volumes: ["node-c:/var/lib/rabbitmq"]

  # One member is enough on one machine. To survive a machine, etcd needs three of them too.
  etcd:
    image: gcr.io/etcd-development/etcd:v3.5.21
    command:
      - etcd
      - --data-dir=/data
      - --auto-compaction-retention=1h
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
    volumes: ["etcd:/data"]
    restart: unless-stopped

  haproxy:
    image: docker.io/library/haproxy:3.0-alpine
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    networks:
      default:
        ipv4_address: 172.29.72.254 # The one address that the nodes take PROXY headers from.
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.72.0/24 # The other containers get addresses from its low end.

# Compose would take a name of one letter for a Windows drive.
volumes:
  node-a:
  node-b:
  node-c:
  etcd:
