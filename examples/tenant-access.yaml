# Lets the group `acme` read its own account and its own containers' usage, and nobody else's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-account-acme}
rules:
  - {apiGroups: [berth.mcp], resources: [accounts], resourceNames: [acme], verbs: [get]}
  - {apiGroups: [berth.mcp], resources: [plans], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-surge-acme], verbs: [get]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-account-acme}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-account-acme}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: acme}]
---
# One of these in each of the account's namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-tenant, namespace: acme}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-tenant}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: acme}]
---
# For `berth check` and `berth explain` to read the shared ResourceLimits. Berth keeps no secret in a ConfigMap.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-limit-reader-acme, namespace: berth-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-limit-reader}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: acme}]
