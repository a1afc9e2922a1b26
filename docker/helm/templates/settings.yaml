{{- $name := include "leveret.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
data:
  {{- range $setting, $value := include "leveret.settings" . | fromJson }}
  LEVERET_{{ upper $setting }}: {{ include "leveret.text" $value | quote }}
  {{- end }}
{{- with .Values.secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "leveret.labels" $ | nindent 4 }}
data:
  {{- range $setting, $value := . }}
  {{ quote $setting }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
{{- with .Values.definitions.content }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-definitions
  labels: {{- include "leveret.labels" $ | nindent 4 }}
data:
  definitions.json: {{ include "leveret.text" . | b64enc | quote }}
{{- end }}
