# mcp-gateway gives every server 1 CPU, which is over `free`, and cannot add a label. A rule resizes them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: resource-limit-gateway-adapter
  namespace: berth-system
  labels: {mcp-orchestrator.egoavara.net/type: resource-limit}
data:
  cpu: 250m
  cpu_limit: 500m
  memory: 256Mi
  memory_limit: 512Mi
  ephemeral_storage: 256Mi
  ephemeral_storage_limit: 2Gi
---
apiVersion: berth.mcp/v1
kind: Account
metadata: {name: gateway-tenant}
spec:
  plan: free
  resourceLimitRules:
    - selector:
        matchLabels: {adapter/type: mcp}
      resourceLimit: gateway-adapter
---
apiVersion: v1
kind: Namespace
metadata:
  name: adapter
  labels: {berth.mcp/account: gateway-tenant}
