{{- include "leveret.checks" . -}}
{{- $name := include "leveret.name" . -}}
{{- $labels := include "leveret.labels" . | fromYaml -}}
{{- $settings := include "leveret.settings" . | fromJson -}}
{{- $mounts := merge (include "leveret.mounts" . | fromYaml) .Values.extraMounts -}}
{{- $checksum := include (print .Template.BasePath "/settings.yaml") . | sha256sum -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-nodes
  # After a full stop, no node is ready until others run.
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate}
  minReadySeconds: {{ .Values.minReadySeconds }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      # Settings are read only at a start, so a change to them must replace the pods.
      annotations: {{ merge (dict "checksum/settings" $checksum) .Values.podAnnotations | toJson }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 60 }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if $settings.etcd }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $labels) }}
      affinity:
        podAntiAffinity:
          {{- if eq .Values.cluster.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $apart }}]
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, podAffinityTerm: {{ toJson $apart }}}
          {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: leveret
          image: {{ quote .Values.image }}
          command: [leveret, serve]
          envFrom:
            - configMapRef: {name: {{ $name }}}
          env:
            - name: LEVERET_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if $settings.etcd }}
            - name: LEVERET_ADVERTISE
              value: $(LEVERET_NODE_NAME).{{ $name }}-nodes.{{ .Release.Namespace }}.svc
            {{- end }}
          ports:
            {{- range $title, $port := include "leveret.clientPorts" . | fromJson }}
            - {name: {{ $title }}, containerPort: {{ $port }}}
            {{- end }}
            - {name: metrics, containerPort: {{ $settings.metrics_port }}}
            {{- if $settings.etcd }}
            - {name: cluster, containerPort: {{ $settings.cluster_port }}}
            {{- end }}
          {{- $paths := dict "startup" "/metrics" "liveness" "/metrics" "readiness" "/api/health/checks/in-sync" }}
          {{- range $kind, $timing := .Values.probes }}
          {{ $kind }}Probe:
            httpGet: {port: metrics, path: {{ get $paths $kind }}}
            {{- toYaml $timing | nindent 12 }}
          {{- end }}
          # A leader hands over on the SIGTERM that follows.
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote .Values.drainSeconds }}]}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rabbitmq}
            - {name: run, mountPath: /run/leveret}
            {{- range $folder, $secret := $mounts }}{{ if $secret }}
            - {name: {{ quote $folder }}, mountPath: /etc/leveret/{{ $folder }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        - {name: run, emptyDir: {}}
        {{- range $folder, $secret := $mounts }}{{ if $secret }}
        - {name: {{ quote $folder }}, secret: {secretName: {{ quote $secret }}, defaultMode: 0440}}
        {{- end }}{{ end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
