{{- $name := include "leveret.name" . -}}
{{- $settings := include "leveret.settings" . | fromJson -}}
# For clients. Any node serves any client.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "leveret.labels" . | nindent 4 }}
  ports:
    {{- range $title, $port := include "leveret.clientPorts" . | fromJson }}
    - {name: {{ $title }}, port: {{ $port }}, targetPort: {{ $title }}}
    {{- end }}
---
# For the nodes and Prometheus. The nodes must find each other before they can be ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "leveret.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "leveret.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ $settings.metrics_port }}, targetPort: metrics}
    {{- if $settings.etcd }}
    - {name: cluster, port: {{ $settings.cluster_port }}, targetPort: cluster}
    {{- end }}
