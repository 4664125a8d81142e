# The collectors' identity. The role berth-collector can publish figures, but cannot write claims.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-collector, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-collector}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-collector}
subjects: [{kind: ServiceAccount, name: berth-collector, namespace: berth-system}]
