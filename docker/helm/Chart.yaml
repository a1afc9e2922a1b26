apiVersion: v2
name: leveret
description: A message broker that stands in for RabbitMQ, as one node or a cluster
version: 0.1.0
kubeVersion: ">=1.25.0-0"
