{{- if .Values.startInObserveMode }}
# A hook, so that it is there before the servers start, and no upgrade undoes `berth enforcement on`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-enforcement
  namespace: {{ quote .Release.Namespace }}
  annotations: {helm.sh/hook: pre-install}
data: {mode: observe}
{{- end }}
