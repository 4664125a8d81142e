# kmcp. Users can overwrite its identifying label, so the limit is the Account's default and not a rule.
apiVersion: v1
kind: ConfigMap
metadata:
  name: resource-limit-kmcp-server
  namespace: berth-system
  labels: {mcp-orchestrator.egoavara.net/type: resource-limit}
data:
  cpu: 50m
  cpu_limit: 250m
  memory: 64Mi
  memory_limit: 256Mi
  ephemeral_storage: 256Mi
  ephemeral_storage_limit: 2Gi
---
apiVersion: berth.mcp/v1
kind: Account
metadata: {name: kmcp-tenant}
spec:
  plan: free
  defaultResourceLimit: kmcp-server # Half of `free`, which leaves room for a rolling update.
---
apiVersion: v1
kind: Namespace
metadata:
  name: kmcp-tenant
  labels: {berth.mcp/account: kmcp-tenant}
