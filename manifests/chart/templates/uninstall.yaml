{{/* Once Helm has deleted the webhooks and the servers, nothing else would release Berth's finalizers. */}}
{{- $namespace := quote .Release.Namespace }}
{{- $hook := toJson (dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded") }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-uninstall, namespace: {{ $namespace }}, annotations: {{ $hook }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-uninstall, annotations: {{ $hook }} }
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]} # To lift the scheduling gates.
  - {apiGroups: [berth.mcp], resources: [accounts, plans], verbs: [get, list, patch]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [berth]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-uninstall, annotations: {{ $hook }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-uninstall}
subjects: [{kind: ServiceAccount, name: berth-uninstall, namespace: {{ $namespace }} }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-uninstall, namespace: {{ $namespace }}, annotations: {{ $hook }} }
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [berth-enforcement, berth-inventory, berth-settings], verbs: [delete]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [berth-admission-tls], verbs: [delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-uninstall, namespace: {{ $namespace }}, annotations: {{ $hook }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-uninstall}
subjects: [{kind: ServiceAccount, name: berth-uninstall, namespace: {{ $namespace }} }]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: berth-uninstall
  namespace: {{ $namespace }}
  annotations: {{ toJson (set (fromJson $hook) "helm.sh/hook-weight" "1") }}
spec:
  backoffLimit: 3
  template:
    metadata:
      annotations: {{ toJson .Values.podAnnotations }}
      labels: {{ toJson .Values.podLabels }}
    spec:
      serviceAccountName: berth-uninstall
      restartPolicy: Never
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.controller.nodeSelector }}
      tolerations: {{ toJson .Values.controller.tolerations }}
      affinity: {{ toJson .Values.controller.affinity }}
      securityContext:
        runAsNonRoot: true # The image's own user, or OpenShift's.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: uninstall
          image: {{ include "berth.image" . | quote }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args: [uninstall, --leftovers]
          env: {{ toJson .Values.extraEnv }}
          resources: {{ toJson .Values.controller.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
