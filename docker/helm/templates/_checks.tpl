{{/* What values.schema.json cannot say, or cannot say clearly. */}}
{{- define "leveret.checks" -}}
{{- $values := .Values }}
{{- $derived := include "leveret.derived" . | fromYaml }}
{{- $all := include "leveret.settings" . | fromJson }}

{{- if not $values.image }}
  {{- fail "set image to the one that you built from docker/Dockerfile" }}
{{- end }}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" (include "leveret.name" .)) }}
  {{- fail "the release's name must begin with a letter, and have no dot and at most 44 characters" }}
{{- end }}

{{- $reserved := list "node_name" "advertise" "etcd" "in_memory" "bind" "metrics_bind" "cluster_bind" }}
{{- range $setting, $_ := $values.settings }}
  {{- if or (has $setting $reserved) (hasKey $derived $setting) }}
    {{- fail (printf "remove settings.%s: the chart decides it from other values" $setting) }}
  {{- end }}
  {{- if regexMatch "(_pass|_password|_secret|^vhost_defaults|^oauth_resource_servers)$" $setting }}
    {{- fail (printf "move settings.%s to secrets or existingSecret" $setting) }}
  {{- end }}
{{- end }}
{{- if ne (empty $values.existingSecret.name) (empty $values.existingSecret.keys) }}
  {{- fail "existingSecret needs both a name and keys" }}
{{- end }}
{{- range $values.existingSecret.keys }}
  {{- if hasKey $values.secrets . }}
    {{- fail (printf "%s is in both secrets and existingSecret.keys" .) }}
  {{- end }}
{{- end }}
{{- $taken := merge (dict "data" "" "run" "") (include "leveret.mounts" . | fromYaml) }}
{{- range $folder, $_ := $values.extraMounts }}
  {{- if hasKey $taken $folder }}
    {{- fail (printf "rename extraMounts.%s: the chart uses that name" $folder) }}
  {{- end }}
{{- end }}

{{- if not (or $all.default_pass_file $all.definitions) }}
  {{- fail "there is no built-in password: give default_pass in secrets or existingSecret" }}
{{- end }}
{{- if and $all.default_pass_file $all.definitions }}
  {{- fail "with definitions, default_pass makes no user: put the user in the definitions instead" }}
{{- end }}
{{- with $values.definitions.content }}
  {{- if $values.definitions.secretName }}
    {{- fail "give definitions.content or definitions.secretName, but not both" }}
  {{- end }}
  {{- $parsed := . }}
  {{- if kindIs "string" . }}{{ $parsed = fromJson . }}{{ end }}
  {{- with $parsed.Error }}
    {{- fail (printf "definitions.content is not a JSON object: %s" .) }}
  {{- end }}
  {{- if not (or $parsed.users $all.auth_backends) }}
    {{- fail "definitions.content has no users, so nobody could log in" }}
  {{- end }}
{{- end }}
{{- if not (or (dig "plain" true $all) $all.tls_cert) }}
  {{- fail "turning settings.plain off needs tls.secretName" }}
{{- end }}

{{- if $values.etcd.endpoints }}
  {{- if not $all.cluster_secret_file }}
    {{- fail "a cluster needs cluster_secret in secrets or existingSecret" }}
  {{- end }}
  {{- if not (or $all.cluster_tls_cert $values.cluster.plaintext) }}
    {{- fail "cluster traffic needs TLS: set cluster.tlsSecretName, or waive it with cluster.plaintext" }}
  {{- end }}
  {{- if lt (int $values.replicas) (int ($all.min_in_sync | default 2)) }}
    {{- fail "nothing could be confirmed: raise replicas, or lower settings.min_in_sync from its default of 2" }}
  {{- end }}
{{- else if gt (int $values.replicas) 1 }}
  {{- fail "more than one replica needs etcd.endpoints" }}
{{- end }}
{{- end }}
