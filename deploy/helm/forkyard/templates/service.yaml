apiVersion: v1
kind: Service
metadata:
  {{- include "forkyard.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "forkyard.selector" . | nindent 4 }}
  ports:
    - { name: api, port: {{ int64 .Values.service.port }}, targetPort: api }
