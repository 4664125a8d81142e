apiVersion: v1
kind: Pod
metadata:
  name: search
  namespace: acme
  labels: {berth.mcp/resource-limit: small}
spec:
  containers:
    - {name: mcp, image: example/search}
