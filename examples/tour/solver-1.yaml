apiVersion: v1
kind: Pod
metadata: {name: solver-1, namespace: acme}
spec:
  containers:
    - name: mcp
      image: example/solver
      resources:
        limits: {berth.mcp/license_x: 1}
