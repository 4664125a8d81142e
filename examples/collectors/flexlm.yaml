# Publishes every counted FlexLM feature into the set `flexlm`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: flexlm-collector, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flexlm-collector}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-collector}
subjects: [{kind: ServiceAccount, name: flexlm-collector, namespace: berth-system}]
---
# To see which checkouts belong to pods that hold their seats. Without it, those count twice.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: flexlm-collector-pods}
rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flexlm-collector-pods}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flexlm-collector-pods}
subjects: [{kind: ServiceAccount, name: flexlm-collector, namespace: berth-system}]
---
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
      serviceAccountName: flexlm-collector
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
