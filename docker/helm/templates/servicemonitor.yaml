{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "leveret.name" . }}
  labels: {{ merge (include "leveret.labels" . | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "leveret.labels" . | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - {port: metrics, path: /metrics}
{{- end }}
