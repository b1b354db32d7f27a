apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "forkyard.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int64 .Values.replicas }}
  {{- else }}
  {{- /* Leaving the field out of an upgrade can reset it to 1, which would drain the other nodes at once. */}}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "forkyard.name" .) }}
  replicas: {{ .spec.replicas }}
  {{- end }}
  {{- end }}
  # With one pod to a machine, there may be no room for a new pod until an old one has drained.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  progressDeadlineSeconds: {{ add (include "forkyard.gracePeriod" .) 600 }}
  selector:
    matchLabels:
      {{- include "forkyard.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "forkyard.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9464" }}
        {{- mergeOverwrite $scrape .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: {{ include "forkyard.gracePeriod" . }}
      automountServiceAccountToken: false
      # Their variables would begin with FORKYARD_, as settings do.
      enableServiceLinks: false
      {{- range $field := list "serviceAccountName" "priorityClassName" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      nodeSelector:
        {{- mergeOverwrite (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toYaml | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- if .Values.onePerMachine }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "forkyard.selector" . | nindent 18 }}
      {{- end }}
      containers:
        - name: forkyard
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- include "forkyard.arguments" . | nindent 12 }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: FORKYARD_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ quote .Values.secretName }}
                  key: database-url
            {{- with .Values.bucket.region }}
            - name: AWS_REGION
              value: {{ quote . }}
            {{- end }}
            {{- with $secret := .Values.bucket.secretName }}
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef:
                  name: {{ quote $secret }}
                  key: {{ . }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: api, containerPort: 7440 }
            - { name: link, containerPort: 7441 }
            - { name: metrics, containerPort: 9464 }
          # The image starts as root. With runAsUser or fsGroup, the kubelet would make projected tokens
          # readable by that id alone, and the server has another by the time that it reads them.
          securityContext:
            privileged: true
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: { path: /healthz, port: api }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /readyz, port: api }
            periodSeconds: 5
            timeoutSeconds: 5
          # A restart ends every sandbox, so a busy node is given two minutes.
          livenessProbe:
            httpGet: { path: /healthz, port: api }
            periodSeconds: 20
            timeoutSeconds: 15
            failureThreshold: 6
          {{- with .Values.drain.delaySeconds }}
          lifecycle:
            preStop:
              sleep:
                seconds: {{ int64 . }}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/forkyard }
            - { name: claims, mountPath: /run/forkyard/claims }
            - { name: cluster-key, mountPath: /run/secrets/forkyard, readOnly: true }
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          {{- if eq .Values.data.kind "emptyDir" }}
          emptyDir: {}
          {{- else }}
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                {{- with .Values.data.storageClassName }}
                storageClassName: {{ quote . }}
                {{- end }}
                resources:
                  requests:
                    storage: {{ .Values.data.size }}
          {{- end }}
        # All the servers on a machine agree here on which user ids are whose.
        - name: claims
          hostPath: { path: /run/forkyard/claims, type: DirectoryOrCreate }
        - name: cluster-key
          secret:
            secretName: {{ quote .Values.secretName }}
            defaultMode: 256 # 0400
            items:
              - { key: cluster-key, path: cluster-key }
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
