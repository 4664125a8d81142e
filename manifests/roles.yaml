# Roles for you to bind.
#
# For `berth resource set` and `collect`. It can publish figures, and cannot grant anything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-collector}
rules:
  - {apiGroups: [berth.mcp], resources: [resourcesets], verbs: [get, list, create, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
# For a site's daemon that runs `berth usage record`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-usage-reporter}
rules:
  - {apiGroups: [berth.mcp], resources: [podusages], verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [pods, namespaces], verbs: [get]}
---
# `berth account grant` binds it in each of a tenant's namespaces, and makes a small ClusterRole for reading
# the Account. examples/tenant-access.yaml has the same as manifests.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-tenant}
rules:
  - {apiGroups: [berth.mcp], resources: [podusages, workloadusages], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods, events, persistentvolumeclaims, limitranges, resourcequotas], verbs: [get, list]}
  - {apiGroups: [""], resources: [namespaces, configmaps], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, replicasets, daemonsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get, list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
---
# For `berth account`, `resource`, `usage`, `report`, `check`, `explain` and `refusals` across the cluster.
# Writing ResourceLimits also takes berth-limit-editor, bound in the namespaces that hold them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-admin}
rules:
  - apiGroups: [berth.mcp]
    resources: [plans, accounts, resourcesets, podusages]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [berth.mcp], resources: [statements, workloadusages], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, create, patch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list]}
  # To learn whether an account's tenants were granted access, when its namespaces change.
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]} # The surge records.
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [""], resources: [pods, nodes, events, configmaps, persistentvolumeclaims], verbs: [get, list]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, replicasets, daemonsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get, list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
---
# With berth-admin, for a platform's backend: `account grant`, `revoke` and `delete --delete-namespaces`.
# Give it a ServiceAccount of its own, since the two policies named below confine all that its holder writes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-backend}
rules:
  # Nothing serves this. It is how berth-backend-access and berth-backend-namespaces know the role's holders.
  - {apiGroups: [backend.berth.mcp], resources: [confinement], verbs: [accept]}
  - {apiGroups: [""], resources: [namespaces], verbs: [delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], verbs: [create, patch]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [list, create, patch, delete]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [berth-tenant, berth-limit-reader, edit]
    verbs: [bind]
---
# For `berth bill`, and nothing else: for whoever sends the invoices.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-billing}
rules:
  - {apiGroups: [berth.mcp], resources: [statements], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-limit-editor}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-limit-reader}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
---
# Bound already: every user's commands read admission's shared namespaces and scheduler name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-settings-reader, namespace: berth-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [berth-settings], verbs: [get]}
  # How far metering has come, by which `berth bill` brings a Statement up to date. It names no account.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-metering], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-settings-reader, namespace: berth-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-settings-reader}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
