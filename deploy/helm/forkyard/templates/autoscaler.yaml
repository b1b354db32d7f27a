{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if gt (int64 .minReplicas) (int64 .maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "forkyard.metadata" $ | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "forkyard.name" $ }}
  minReplicas: {{ int64 .minReplicas }}
  maxReplicas: {{ int64 .maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric:
          name: forkyard_node_load_percent
        target:
          type: AverageValue
          averageValue: {{ int64 .targetLoadPercent | quote }}
  behavior:
    # Removing a node stops sandboxes, so each has drained before the next goes. 1800 is the API's limit.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - type: Pods
          value: 1
          periodSeconds: {{ min (include "forkyard.gracePeriod" $) 1800 }}
{{- end }}
{{- end }}
