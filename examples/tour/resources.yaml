apiVersion: berth.mcp/v1
kind: ResourceSet
metadata: {name: node002}
spec:
  type: Host
  resources:
    gpu: {value: 4, version: 1}
---
apiVersion: berth.mcp/v1
kind: ResourceSet
metadata: {name: licences}
spec:
  type: Floating
  resources:
    license_x: {value: 2, version: 1}
