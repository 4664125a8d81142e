apiVersion: v2
name: berth
description: Placement, quota and licence-aware scheduling for MCP server pods on Kubernetes
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.31.0-0"
keywords: [mcp, quota, admission-webhook, scheduler, multi-tenancy]
