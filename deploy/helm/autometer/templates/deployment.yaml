{{- $scheme := include "autometer.scheme" . | upper -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "autometer.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "autometer.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "autometer.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        # The file is read at start, so a change must replace the pods.
        checksum/config: {{ .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service named autometer would add variables with the prefix of the collector's own.
      enableServiceLinks: false
      # The pause before SIGTERM, and up to 10 seconds of draining.
      terminationGracePeriodSeconds: 30
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $field, $value := pick .Values "affinity" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "autometer.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: collector
          image: {{ include "autometer.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [collector]
          env:
            - name: AUTOMETER_CONFIG
              value: /etc/autometer/config/collector.toml
            - name: AUTOMETER_LISTEN
              value: "{{ .Values.bindAddress }}:9480"
            - name: AUTOMETER_DATABASE
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.database.existingSecret | quote }}
                  key: {{ .Values.database.key | quote }}
            {{- if .Values.tls.existingSecret }}
            - name: AUTOMETER_TLS_CERT
              value: /etc/autometer/tls/tls.crt
            - name: AUTOMETER_TLS_KEY
              value: /etc/autometer/tls/tls.key
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: api
              containerPort: 9480
          # The port opens after the migrations, which get ten minutes.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          # This one does not ask the database, whose outage a restart would not mend.
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          lifecycle:
            # Proxies go on sending for a moment after a pod has left the Service.
            preStop:
              exec:
                command: [sleep, "5"]
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: config, mountPath: /etc/autometer/config, readOnly: true}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/autometer/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "autometer.name" . }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ . | quote }}
            defaultMode: 288 # 0440
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
