{{- with .Values.ingress }}
{{- if .enabled }}
{{- $hosts := list (list (urlParse $.Values.publicUrl).hostname .tlsSecretName) }}
{{- if $.Values.previewUrl }}
{{- $hosts = append $hosts (list (printf "*.%s" (urlParse $.Values.previewUrl).hostname) .previewTlsSecretName) }}
{{- else if .previewTlsSecretName }}
{{- fail "ingress.previewTlsSecretName needs previewUrl" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "forkyard.metadata" $ | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if or .tlsSecretName .previewTlsSecretName }}
  tls:
    {{- range $hosts }}
    {{- if last . }}
    - hosts: [{{ first . | quote }}]
      secretName: {{ last . | quote }}
    {{- end }}
    {{- end }}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ first . | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "forkyard.name" $ }}
                port:
                  name: api
    {{- end }}
{{- end }}
{{- end }}
