apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: berth, namespace: berth-system}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: berth}
  policyTypes: [Ingress]
  ingress:
    # No selector can name the API server, so this port is open, and Berth itself turns tenants' pods away.
    # If you know the control plane's addresses, add them here as `from`.
    - ports: [{port: 8443}]
    # Metrics, for any namespace that is not a tenant's.
    - ports: [{port: 8080}]
      from:
        - namespaceSelector:
            matchExpressions: [{key: berth.mcp/account, operator: DoesNotExist}]
