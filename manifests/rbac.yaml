# What Berth itself may do. The sandbox runs on these, so a missing permission fails the tests.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-admission, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-admission}
rules:
  - {apiGroups: [""], resources: [pods, nodes, limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [berth.mcp], resources: [plans, resourcesets], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]} # Its strategy decides on surge.
  - {apiGroups: [apps], resources: [deployments, statefulsets, replicasets], verbs: [get]} # An autoscaler's target.
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
  # The policy berth-opened-accounts-only narrows `delete`.
  - {apiGroups: [berth.mcp], resources: [accounts], verbs: [get, list, watch, create, delete]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [berth]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-admission}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-admission}
subjects: [{kind: ServiceAccount, name: berth-admission, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-admission, namespace: berth-system}
rules:
  # RBAC cannot limit `create` to a name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [berth-admission-tls], verbs: [get, list, watch, patch]}
  # Server-side apply names what it creates.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [berth-settings], verbs: [create, patch]}
  # The journals and the surge records. The policy berth-own-leases narrows this.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-admission, namespace: berth-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-admission}
subjects: [{kind: ServiceAccount, name: berth-admission, namespace: berth-system}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-scheduler, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-extender}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [berth.mcp], resources: [resourcesets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces, nodes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [berth.mcp], resources: [accounts, plans], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  # For preemption, as kube-scheduler has them. The policy berth-preemption-only narrows `delete`.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-extender}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-extender}
subjects: [{kind: ServiceAccount, name: berth-scheduler, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects: [{kind: ServiceAccount, name: berth-scheduler, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-volume-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects: [{kind: ServiceAccount, name: berth-scheduler, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-scheduler, namespace: berth-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [berth-queue], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [berth-settings], verbs: [list, watch]}
  # The scheduler's own Lease and the extenders' journals. The policy berth-own-leases narrows this.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-scheduler, namespace: berth-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-scheduler}
subjects: [{kind: ServiceAccount, name: berth-scheduler, namespace: berth-system}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-controller, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-controller}
rules:
  - {apiGroups: [""], resources: [pods, nodes, namespaces, limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]} # The policy berth-replacements-only narrows this.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]} # And berth-disruption-only this.
  - {apiGroups: [berth.mcp], resources: [resourcesets], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io] # To tell whether enforcement is off.
    resources: [validatingwebhookconfigurations]
    resourceNames: [berth]
    verbs: [list, watch]
  # The policy berth-finalizers-only narrows `patch` in these two.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, patch]}
  - {apiGroups: [berth.mcp], resources: [accounts, plans], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [get, create, patch]}
  - {apiGroups: [berth.mcp], resources: [accounts/status, resourcesets/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes/stats], verbs: [get]}
  # For waking refused workloads. The policy berth-touch-only narrows `patch`.
  - {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets], verbs: [list, watch, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]} # Its strategy decides on surge.
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [berth.mcp], resources: [statements, workloadusages], verbs: [get, list, create, update, delete]}
  - {apiGroups: [berth.mcp], resources: [statements], verbs: [watch]}
  - {apiGroups: [berth.mcp], resources: [podusages], verbs: [get, list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-controller}
subjects: [{kind: ServiceAccount, name: berth-controller, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-controller, namespace: berth-system}
rules:
  # Its own Lease, metering's checkpoint and the surge records. The policy berth-own-leases narrows this.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-controller, namespace: berth-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects: [{kind: ServiceAccount, name: berth-controller, namespace: berth-system}]
---
# For a cluster that has no Plan. Without this role, the controller creates none.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-first-plans}
rules:
  - {apiGroups: [berth.mcp], resources: [plans], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-first-plans}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-first-plans}
subjects: [{kind: ServiceAccount, name: berth-controller, namespace: berth-system}]
