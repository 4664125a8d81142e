# Publishes each node's swap as berth.mcp/swap. Apply access.yaml first.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: swap-collector, namespace: berth-system}
spec:
  selector:
    matchLabels: {app: swap-collector}
  template:
    metadata:
      labels: {app: swap-collector}
    spec:
      serviceAccountName: berth-collector
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: collector
          image: mcp-berth:0.3.0
          args:
            - resource
            - collect
            - --host=$(NODE)
            - --interval=30s
            - --
            - awk
            - '/^SwapTotal:/ {print "swap=" $2 "Ki"}'
            - /proc/meminfo
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
