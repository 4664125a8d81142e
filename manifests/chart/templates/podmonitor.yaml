{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: berth
  namespace: {{ quote .Release.Namespace }}
  {{- with .Values.monitoring.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/part-of: berth}
  jobLabel: app.kubernetes.io/name # The alert rules expect the job berth-admission.
  podMetricsEndpoints:
    - {port: health, honorLabels: true}
{{- end }}
