apiVersion: berth.mcp/v1
kind: Account
metadata: {name: acme}
spec: {plan: pro}
---
apiVersion: v1
kind: Namespace
metadata:
  name: acme
  labels: {berth.mcp/account: acme}
---
apiVersion: v1
kind: Namespace
metadata:
  name: hobby
  labels: {berth.mcp/account: hobby}
---
# The ResourceLimit `small`. In berth-system, every tenant can name it and none can change it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: resource-limit-small
  namespace: berth-system
  labels: {mcp-orchestrator.egoavara.net/type: resource-limit}
data:
  cpu: 250m
  memory: 256Mi
  node_selector: '{"kubernetes.io/hostname": "node001"}'
