{{- define "forkyard.name" -}}
{{- $name := contains "forkyard" .Release.Name | ternary .Release.Name (printf "%s-forkyard" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "forkyard.selector" -}}
app.kubernetes.io/name: forkyard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "forkyard.metadata" -}}
name: {{ include "forkyard.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "forkyard.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "forkyard.gracePeriod" -}}
{{- add .Values.drain.delaySeconds .Values.drain.timeoutSeconds .Values.drain.uploadSeconds -}}
{{- end -}}

{{- define "forkyard.arguments" -}}
{{- $any := .Values.ipv6 | ternary "[::]" "0.0.0.0" -}}
- serve
- --listen={{ $any }}:7440
- --cluster-listen={{ .Values.ipv6 | ternary "[$(POD_IP)]" "$(POD_IP)" }}:7441
- --metrics-listen={{ $any }}:9464
- --cluster-key=/run/secrets/forkyard/cluster-key
- --drain-timeout={{ int64 .Values.drain.timeoutSeconds }}s
{{- $flags := dict "public-url" .Values.publicUrl "preview-domain" .Values.previewUrl }}
{{- $flags = merge $flags (dict "bucket" .Values.bucket.url "s3-endpoint" .Values.bucket.endpoint) }}
{{- range $flag, $value := $flags }}
{{- if $value }}
- {{ printf "--%s=%s" $flag $value | quote }}
{{- end }}
{{- end }}
{{- range $flag, $setting := .Values.settings }}
{{- range kindIs "slice" $setting | ternary $setting (list $setting) }}
{{- /* YAML's numbers are floats, which would be printed as 1e+06. */}}
- {{ printf "--%s=%v" $flag (kindIs "string" . | ternary . (int64 .)) | quote }}
{{- end }}
{{- end }}
{{- end -}}
