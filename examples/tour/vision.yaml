apiVersion: v1
kind: Pod
metadata: {name: vision, namespace: acme}
spec:
  containers:
    - name: mcp
      image: example/vision
      resources:
        limits: {berth.mcp/gpu: 1, berth.mcp/license_x: 1}
