# ToolHive runs two pods for each server. With the plan's defaults the first alone would fill `free`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: resource-limit-toolhive-server
  namespace: berth-system
  labels: {mcp-orchestrator.egoavara.net/type: resource-limit}
data:
  cpu: 100m
  cpu_limit: 400m
  memory: 128Mi
  memory_limit: 384Mi
  ephemeral_storage: 256Mi
  ephemeral_storage_limit: 4Gi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: resource-limit-toolhive-proxy
  namespace: berth-system
  labels: {mcp-orchestrator.egoavara.net/type: resource-limit}
data:
  cpu: 20m
  cpu_limit: 100m
  memory: 32Mi
  memory_limit: 128Mi
  ephemeral_storage: 256Mi
  ephemeral_storage_limit: 1Gi
---
apiVersion: berth.mcp/v1
kind: Account
metadata: {name: toolhive-tenant}
spec:
  plan: free
  resourceLimitRules:
    - selector:
        matchLabels: {toolhive: "true"}
        matchExpressions: [{key: toolhive-transport, operator: Exists}]
      resourceLimit: toolhive-server
    - selector:
        matchLabels: {toolhive: "true", app: mcpserver}
      resourceLimit: toolhive-proxy
---
apiVersion: v1
kind: Namespace
metadata:
  name: toolhive-tenant
  labels: {berth.mcp/account: toolhive-tenant}
