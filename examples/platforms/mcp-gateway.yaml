# mcp-gateway gives every server 1 CPU, which is over `free`, and cannot add a label. A rule resizes them.
# The gateway's own three pods run in the same namespace and are charged too, so the totals make room for them.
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
  overrides:
    # 1500m, 1536Mi and 15Gi for the gateway, its tool router and Redis. 500m, 512Mi and 2Gi for each of two servers.
    total: {cpu: 2500m, memory: 2560Mi, disk: 19Gi}
  resourceLimitRules:
    - selector:
        matchExpressions:
          - {key: adapter/type, operator: In, values: [mcp, tool]}
          - {key: adapter/name, operator: Exists} # The tool router has the type too, but no name.
      resourceLimit: gateway-adapter
---
apiVersion: v1
kind: Namespace
metadata:
  name: adapter
  labels: {berth.mcp/account: gateway-tenant}
