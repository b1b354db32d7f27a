{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "forkyard.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "forkyard.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: link
      from:
        - podSelector:
            matchLabels:
              {{- include "forkyard.selector" . | nindent 14 }}
    {{- /* A rule with an empty `from` would admit everybody. */}}
    {{- range $port, $peers := dict "api" .Values.networkPolicy.apiFrom "metrics" .Values.networkPolicy.metricsFrom }}
    {{- if $peers }}
    - ports:
        - port: {{ $port }}
      from: {{ toJson $peers }}
    {{- end }}
    {{- end }}
{{- end }}
