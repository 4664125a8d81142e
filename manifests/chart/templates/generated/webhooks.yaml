{{/* Made by `make generate` from manifests/webhooks.yaml. Do not edit. */}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth
  annotations:
    admissions.enforcer/disabled: 'true'
    {{- if eq .Values.certificates.source "cert-manager" }}
    cert-manager.io/inject-ca-from: '{{ .Release.Namespace }}/berth-admission'
    {{- end }}
webhooks:
- name: account-pods.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /mutate/account-pods
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: berth.mcp/account
      operator: Exists
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - '{{ .Release.Namespace }}'
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
- name: other-pods.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /mutate/other-pods
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: berth.mcp/account
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - '{{ .Release.Namespace }}'
  matchConditions:
  - name: names-a-limit-or-asks-for-a-resource
    expression: |-
      object.metadata.?labels[?'berth.mcp/resource-limit'].hasValue() ||
      object.metadata.?annotations[?'berth.mcp/resource-limit'].hasValue() ||
      object.metadata.?annotations[?'berth.mcp/asks'].hasValue() ||
      (object.metadata.?labels[?'mcp-orchestrator.egoavara.net/type-of'].orValue('') == 'mcp-server' &&
        object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'ConfigMap' && o.name.startsWith('mt-'))) ||
      [object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list,
        list != null && list.exists(c, c.?resources.?limits.orValue({}).exists(r, r.startsWith('berth.mcp/'))))
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: berth
  annotations:
    admissions.enforcer/disabled: 'true'
    {{- if eq .Values.certificates.source "cert-manager" }}
    cert-manager.io/inject-ca-from: '{{ .Release.Namespace }}/berth-admission'
    {{- end }}
webhooks:
- name: account-pods.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/account-pods
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 20
  namespaceSelector:
    matchExpressions:
    - key: berth.mcp/account
      operator: Exists
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - '{{ .Release.Namespace }}'
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - UPDATE
    resources:
    - pods/resize
    scope: Namespaced
- name: other-pods.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/other-pods
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 20
  namespaceSelector:
    matchExpressions:
    - key: berth.mcp/account
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - '{{ .Release.Namespace }}'
  matchConditions:
  - name: names-a-limit-or-asks-for-a-resource
    expression: |-
      object.metadata.?labels[?'berth.mcp/resource-limit'].hasValue() ||
      object.metadata.?annotations[?'berth.mcp/resource-limit'].hasValue() ||
      object.metadata.?annotations[?'berth.mcp/asks'].hasValue() ||
      (object.metadata.?labels[?'mcp-orchestrator.egoavara.net/type-of'].orValue('') == 'mcp-server' &&
        object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'ConfigMap' && o.name.startsWith('mt-'))) ||
      [object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list,
        list != null && list.exists(c, c.?resources.?limits.orValue({}).exists(r, r.startsWith('berth.mcp/'))))
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    resources:
    - pods
    scope: Namespaced
- name: ending-pods.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/ending-pods
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Fail
  sideEffects: None
  timeoutSeconds: 10
  namespaceSelector:
    matchExpressions:
    - key: berth.mcp/account
      operator: Exists
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - '{{ .Release.Namespace }}'
  matchConditions:
  - name: a-tenant-asks-for-an-unusual-grace-period
    expression: |-
      dyn(request.options).?gracePeriodSeconds.optMap(asked,
        has(oldObject.metadata.deletionGracePeriodSeconds)
          ? asked < oldObject.metadata.deletionGracePeriodSeconds
          : asked > oldObject.spec.terminationGracePeriodSeconds).orValue(false) &&
      !('system:nodes' in request.userInfo.groups) &&
      !authorizer.group('').resource('pods').check('delete').allowed()
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - DELETE
    resources:
    - pods
    scope: Namespaced
- name: account-claims.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/account-claims
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Fail
  sideEffects: NoneOnDryRun
  timeoutSeconds: 20
  namespaceSelector:
    matchExpressions:
    - key: berth.mcp/account
      operator: Exists
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - '{{ .Release.Namespace }}'
  matchConditions:
  - name: changes-the-size-or-the-owning-pod
    expression: |-
      oldObject == null || object.spec.?resources != oldObject.spec.?resources ||
      object.metadata.?ownerReferences.orValue([]).filter(o, o.kind == 'Pod' && request.name.startsWith(o.name + '-')) !=
        oldObject.metadata.?ownerReferences.orValue([]).filter(o, o.kind == 'Pod' && request.name.startsWith(o.name + '-'))
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - persistentvolumeclaims
    scope: Namespaced
- name: resource-sets.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/resource-sets
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 3
  matchConditions:
  - name: adds-a-name
    expression: |-
      object.spec.?resources.orValue({}).exists(name,
        oldObject == null || !(name in oldObject.spec.?resources.orValue({})))
  rules:
  - apiGroups:
    - berth.mcp
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - resourcesets
    scope: Cluster
- name: accounts.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/accounts
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Ignore
  sideEffects: NoneOnDryRun
  timeoutSeconds: 3
  matchConditions:
  - name: is-new-or-changes-the-spec
    expression: oldObject == null || object.spec != oldObject.spec
  rules:
  - apiGroups:
    - berth.mcp
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - accounts
    scope: Cluster
- name: plans.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/plans
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 3
  matchConditions:
  - name: is-new-or-changes-the-spec
    expression: oldObject == null || object.spec != oldObject.spec
  rules:
  - apiGroups:
    - berth.mcp
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - plans
    scope: Cluster
- name: specified-limits.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/limits
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 3
  objectSelector:
    matchLabels:
      mcp-orchestrator.egoavara.net/type: resource-limit
  matchConditions:
  - name: changes-the-limit
    expression: |-
      oldObject == null || object.?data != oldObject.?data ||
      object.?binaryData != oldObject.?binaryData ||
      object.metadata.?labels != oldObject.metadata.?labels ||
      object.metadata.?annotations != oldObject.metadata.?annotations
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - configmaps
    scope: Namespaced
- name: orchestrator-limits.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/limits
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 3
  objectSelector:
    matchLabels:
      mcp-orchestrator.egoavara.net/type-of: resource-limit
  matchConditions:
  - name: changes-the-limit
    expression: |-
      oldObject == null || object.?data != oldObject.?data ||
      object.?binaryData != oldObject.?binaryData ||
      object.metadata.?labels != oldObject.metadata.?labels ||
      object.metadata.?annotations != oldObject.metadata.?annotations
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - configmaps
    scope: Namespaced
- name: workloads.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/workloads
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 3
  namespaceSelector:
    matchExpressions:
    - key: berth.mcp/account
      operator: Exists
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - '{{ .Release.Namespace }}'
  matchConditions:
  - name: somebody-will-read-the-warning
    expression: |-
      !request.userInfo.username.startsWith('system:serviceaccount:kube-system:') &&
      request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:berth-controller' &&
      !object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in ['Deployment', 'Rollout', 'CronJob']) &&
      !dyn(object.spec).?workloadRef.hasValue()
  rules:
  - apiGroups:
    - apps
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - deployments
    - statefulsets
    - replicasets
    - daemonsets
    scope: Namespaced
  - apiGroups:
    - batch
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - jobs
    - cronjobs
    scope: Namespaced
  - apiGroups:
    - argoproj.io
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - rollouts
    scope: Namespaced
- name: other-daemon-sets.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/workloads
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 3
  namespaceSelector:
    matchExpressions:
    - key: berth.mcp/account
      operator: DoesNotExist
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - '{{ .Release.Namespace }}'
  matchConditions:
  - name: asks-for-a-resource
    expression: |-
      request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:berth-controller' &&
      [object.spec.template.spec.containers, object.spec.template.spec.?initContainers.orValue([])].exists(list,
        list.exists(c, c.?resources.?limits.orValue({}).exists(r, r.startsWith('berth.mcp/'))))
  rules:
  - apiGroups:
    - apps
    apiVersions:
    - v1
    operations:
    - CREATE
    - UPDATE
    resources:
    - daemonsets
    scope: Namespaced
- name: autoscalers.berth.mcp
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: berth-admission
      path: /validate/autoscalers
      {{- if ne (int .Values.admission.servicePort) 443 }}
      port: {{ .Values.admission.servicePort }}
      {{- end }}
    {{- if eq .Values.certificates.source "secret" }}
    caBundle: {{ b64enc .Values.certificates.ca }}
    {{- end }}
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 3
  namespaceSelector:
    matchExpressions:
    - key: berth.mcp/account
      operator: Exists
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - '{{ .Release.Namespace }}'
  rules:
  - apiGroups:
    - autoscaling
    apiVersions:
    - v2
    operations:
    - CREATE
    - UPDATE
    resources:
    - horizontalpodautoscalers
    scope: Namespaced
