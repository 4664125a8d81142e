{{/* Made by `make generate` from manifests/network.yaml. Do not edit. */}}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: berth
  namespace: '{{ .Release.Namespace }}'
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/part-of: berth
  policyTypes:
  - Ingress
  ingress:
  - ports:
    - port: {{ .Values.admission.port }}
  - ports:
    - port: 8080
    {{- if ne (int .Values.admission.healthPort) 8080 }}
    - port: {{ .Values.admission.healthPort }}
    {{- end }}
    from:
    - namespaceSelector:
        matchExpressions:
        - key: berth.mcp/account
          operator: DoesNotExist
{{- end }}
