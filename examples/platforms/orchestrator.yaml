# The MCP orchestrator. Its pods find their limit through their template, so no rule is needed.
# Its limits carry no disk limit, so each server is charged the plan's default of 5Gi.
apiVersion: berth.mcp/v1
kind: Account
metadata: {name: orchestrator-tenant}
spec: {plan: free}
---
apiVersion: v1
kind: Namespace
metadata:
  name: orchestrator-tenant
  labels: {berth.mcp/account: orchestrator-tenant}
