{{/* Made by `make generate` from manifests/plans.yaml. Do not edit. */}}
{{- if and .Values.plans.enabled (lookup "v1" "Namespace" "" "kube-system") (not (include "berth.planExists" "free")) }}
---
apiVersion: berth.mcp/v1
kind: Plan
metadata:
  name: free
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: hook-failed
spec:
  perContainer:
    cpu: 500m
    memory: 512Mi
    disk: 5Gi
  total:
    cpu: 500m
    memory: 512Mi
    disk: 5Gi
    storage: 5Gi
    pods: '10'
    persistentvolumeclaims: '20'
    berth.mcp/*: '0'
    amd.com/*: '0'
    aws.amazon.com/*: '0'
    google.com/*: '0'
    gpu.intel.com/*: '0'
    habana.ai/*: '0'
    huawei.com/*: '0'
    nvidia.com/*: '0'
    xilinx.com/*: '0'
    resourceclaims: '0'
    deviceclass.resource.kubernetes.io/*: '0'
  surge:
    pods: 1
    seconds: 600
  maxPriority: 0
{{- end }}
{{- if and .Values.plans.enabled (lookup "v1" "Namespace" "" "kube-system") (not (include "berth.planExists" "pro")) }}
---
apiVersion: berth.mcp/v1
kind: Plan
metadata:
  name: pro
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: hook-failed
spec:
  perContainer:
    cpu: '2'
    memory: 4Gi
    disk: 50Gi
  total:
    cpu: '4'
    memory: 8Gi
    disk: 100Gi
    storage: 100Gi
    pods: '100'
    persistentvolumeclaims: '200'
  surge:
    pods: 1
    seconds: 600
  maxPriority: 1000
{{- end }}
{{- if and .Values.plans.enabled (lookup "v1" "Namespace" "" "kube-system") (not (include "berth.planExists" "enterprise")) }}
---
apiVersion: berth.mcp/v1
kind: Plan
metadata:
  name: enterprise
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: hook-failed
spec:
  perContainer:
    cpu: '8'
    memory: 32Gi
    disk: 500Gi
  total:
    cpu: '64'
    memory: 256Gi
    disk: 5000Gi
    storage: 5000Gi
    persistentvolumeclaims: '10000'
  surge:
    pods: 4
    seconds: 600
  maxPriority: 1000000
{{- end }}
