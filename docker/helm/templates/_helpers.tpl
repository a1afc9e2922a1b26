{{- define "leveret.name" -}}
{{ .Release.Name }}{{ if not (contains "leveret" .Release.Name) }}-leveret{{ end }}
{{- end }}

{{- define "leveret.labels" -}}
app.kubernetes.io/name: leveret
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* The Secret for each folder in /etc/leveret, or "" if there is none. */}}
{{- define "leveret.mounts" -}}
{{- $name := include "leveret.name" . -}}
secrets: {{ if .Values.secrets }}{{ quote $name }}{{ end }}
existing-secret: {{ quote .Values.existingSecret.name }}
definitions: {{ if .Values.definitions.content }}"{{ $name }}-definitions"{{ else }}{{ quote .Values.definitions.secretName }}{{ end }}
tls: {{ quote .Values.tls.secretName }}
cluster-tls: {{ quote .Values.cluster.tlsSecretName }}
etcd-ca: {{ quote .Values.etcd.caSecretName }}
etcd-cert: {{ quote .Values.etcd.certSecretName }}
{{- end }}

{{/* The settings that follow from other values, which `settings` may not repeat. */}}
{{- define "leveret.derived" -}}
data_dir: /var/lib/rabbitmq/leveret
{{- range $setting, $_ := .Values.secrets }}
{{ $setting }}_file: /etc/leveret/secrets/{{ $setting }}
{{- end }}
{{- range .Values.existingSecret.keys }}
{{ . }}_file: /etc/leveret/existing-secret/{{ . }}
{{- end }}
{{- if or .Values.definitions.content .Values.definitions.secretName }}
definitions: /etc/leveret/definitions/definitions.json
{{- end }}
{{- if .Values.tls.secretName }}
tls_cert: /etc/leveret/tls/tls.crt
tls_key: /etc/leveret/tls/tls.key
{{- end }}
{{- if .Values.etcd.endpoints }}
etcd: {{ toJson .Values.etcd.endpoints }}
cluster_plaintext: {{ .Values.cluster.plaintext }}
{{- if .Values.cluster.tlsSecretName }}
cluster_tls_cert: /etc/leveret/cluster-tls/tls.crt
cluster_tls_key: /etc/leveret/cluster-tls/tls.key
cluster_tls_ca: /etc/leveret/cluster-tls/ca.crt
{{- end }}
{{- if .Values.etcd.caSecretName }}
etcd_ca: /etc/leveret/etcd-ca/ca.crt
{{- end }}
{{- if .Values.etcd.certSecretName }}
etcd_cert: /etc/leveret/etcd-cert/tls.crt
etcd_key: /etc/leveret/etcd-cert/tls.key
{{- end }}
{{- end }}
{{- end }}

{{/* Every setting that the pods share, as JSON. */}}
{{- define "leveret.settings" -}}
{{- $all := dict "metrics_port" 15692 }}
{{- if .Values.etcd.endpoints }}
{{- $_ := set $all "cluster_port" 25672 }}
{{- $_ := set $all "etcd_prefix" (printf "/leveret-helm/%s/%s" .Release.Namespace .Release.Name) }}
{{- end }}
{{- mergeOverwrite $all .Values.settings (include "leveret.derived" . | fromYaml) | toJson }}
{{- end }}

{{/* The ports that clients may use, by name, as JSON. */}}
{{- define "leveret.clientPorts" -}}
{{- $all := include "leveret.settings" . | fromJson }}
{{- $plain := dig "plain" true $all }}
{{- $ports := dict }}
{{- if $plain }}
{{- $_ := set $ports "amqp" ($all.port | default 5672) }}
{{- end }}
{{- if $all.tls_cert }}
{{- $_ := set $ports "amqp-tls" ($all.tls_port | default 5671) }}
{{- end }}
{{- if dig "management" true $all }}
{{- if or $all.management_plain (and $plain (not $all.management_tls_cert)) }}
{{- $_ := set $ports "management" ($all.management_port | default 15672) }}
{{- end }}
{{- if or $all.tls_cert $all.management_tls_cert }}
{{- $_ := set $ports "management-tls" ($all.management_tls_port | default 15671) }}
{{- end }}
{{- end }}
{{- range $setting, $port := $all }}
{{- if regexMatch "^(web_)?(mqtt|stomp)(_tls)?_port$" $setting }}
{{- $_ := set $ports (trimSuffix "_port" $setting | replace "_" "-") $port }}
{{- end }}
{{- end }}
{{- toJson $ports }}
{{- end }}

{{/* A setting's value as its variable takes it. JSON keeps a large number out of e-notation. */}}
{{- define "leveret.text" -}}
{{- if kindIs "string" . }}{{ . }}
{{- else if kindIs "slice" . }}{{ join "," . }}
{{- else if not (kindIs "invalid" .) }}{{ toJson . }}
{{- end }}
{{- end }}
