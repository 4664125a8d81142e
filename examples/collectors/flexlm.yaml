# Publishes every counted FlexLM feature into the set `flexlm`. Apply access.yaml first.
apiVersion: apps/v1
kind: Deployment
metadata: {name: flexlm-collector, namespace: berth-system}
spec:
  selector:
    matchLabels: {app: flexlm-collector}
  template:
    metadata:
      labels: {app: flexlm-collector}
    spec:
      serviceAccountName: berth-collector
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: collector
          image: example.com/berth-flexlm # Berth's image, with flexlm.py and your vendor's lmutil on its PATH.
          args:
            - resource
            - collect
            - --floating=flexlm
            - --interval=30s
            - --
            - flexlm.py
            - --ours=solver-.*
            - --
            - lmutil
            - lmstat
            - -a
            - -c
            - 27000@licences.example.com
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
