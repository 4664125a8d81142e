{{/* Made by `make generate` from manifests/policies.yaml. Do not edit. */}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-account-label
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - namespaces
      - namespaces/status
      - namespaces/finalize
  validations:
  - expression: |-
      object.metadata.?labels[?'berth.mcp/account'] == oldObject.metadata.?labels[?'berth.mcp/account'] ||
      ['update', 'patch'].exists(verb, authorizer.group('').resource('namespaces').check(verb).allowed())
    reason: Forbidden
    message: only someone who may update every namespace may change the label berth.mcp/account
  - expression: |-
      !oldObject.metadata.?labels[?'berth.mcp/account'].hasValue() ||
      object.spec.?finalizers == oldObject.spec.?finalizers ||
      authorizer.group('').resource('namespaces').subresource('finalize').check('update').allowed()
    reason: Forbidden
    message: only someone who may finalize every namespace may finalize an account's
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-account-label
spec:
  policyName: berth-account-label
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-pod-binding
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: berth.mcp/account
        operator: Exists
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods/binding
      - bindings
  validations:
  - expression: |-
      authorizer.group('').resource('pods').subresource('binding').check('create').allowed() ||
      authorizer.group('').resource('bindings').check('create').allowed()
    reason: Forbidden
    message: only a scheduler may bind a pod in an account's namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-pod-binding
spec:
  policyName: berth-pod-binding
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-pod-status
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: berth.mcp/account
        operator: Exists
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods/status
  matchConditions:
  - name: not-a-kubelet
    expression: '!(''system:nodes'' in request.userInfo.groups)'
  validations:
  - expression: |-
      ['phase', 'podIP', 'podIPs', 'resources', 'allocatedResources', 'containerStatuses', 'initContainerStatuses'].all(field,
        dyn(object.status)[?field] == dyn(oldObject.status)[?field]) ||
      ['update', 'patch'].exists(verb,
        authorizer.group('').resource('pods').subresource('status').check(verb).allowed())
    reason: Forbidden
    message: only a kubelet or a cluster-wide controller may change this part of the status of an account's pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-pod-status
spec:
  policyName: berth-pod-status
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-queue-gate
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods
      - pods/status
  matchConditions:
  - name: asks-and-is-not-written-by-berth
    expression: |-
      (object.metadata.?annotations[?'berth.mcp/asks'].hasValue() ||
        oldObject.metadata.?annotations[?'berth.mcp/asks'].hasValue()) &&
      request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:berth-scheduler'
  validations:
  - expression: |-
      ['berth.mcp/asks', 'berth.mcp/grant', 'berth.mcp/granted-at'].all(key,
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])
    reason: Forbidden
    message: what a pod asks for in berth.mcp/asks, and what it was granted, cannot change; make the pod again
  - expression: |-
      object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'berth.mcp/queue') ||
      !oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'berth.mcp/queue')
    reason: Forbidden
    message: only Berth may lift the scheduling gate berth.mcp/queue, which it does at the pod's turn
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-queue-gate
spec:
  policyName: berth-queue-gate
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-pod-eviction
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: berth.mcp/account
        operator: Exists
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods/eviction
  validations:
  - expression: |-
      !dyn(object).?deleteOptions.?gracePeriodSeconds.hasValue() || 'system:nodes' in request.userInfo.groups ||
      authorizer.group('').resource('pods').subresource('eviction').check('create').allowed()
    reason: Forbidden
    message: an eviction of an account's pod takes the pod's own grace period; leave out gracePeriodSeconds, or delete the pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-pod-eviction
spec:
  policyName: berth-pod-eviction
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-claim-status
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: berth.mcp/account
        operator: Exists
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - persistentvolumeclaims/status
  matchConditions:
  - name: not-a-kubelet
    expression: '!(''system:nodes'' in request.userInfo.groups)'
  validations:
  - expression: |-
      ['phase', 'capacity', 'allocatedResources'].all(field,
        dyn(object.status)[?field] == dyn(oldObject.status)[?field]) ||
      ['update', 'patch'].exists(verb,
        authorizer.group('').resource('persistentvolumeclaims').subresource('status').check(verb).allowed())
    reason: Forbidden
    message: only a kubelet or a cluster-wide controller may change this part of the status of an account's claim
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-claim-status
spec:
  policyName: berth-claim-status
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-replacements-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - DELETE
      resources:
      - pods
  matchConditions:
  - name: deleted-by-the-controller
    expression: 'request.userInfo.username == ''system:serviceaccount:{{ .Release.Namespace }}:berth-controller'''
  validations:
  - expression: |-
      namespaceObject.metadata.?labels[?'berth.mcp/account'].hasValue() &&
      !(request.namespace in ['kube-system', '{{ .Release.Namespace }}']) &&
      dyn(request.options).?preconditions.?uid.hasValue()
    reason: Forbidden
    message: Berth's controller may delete only a pod of an account, named by its UID
  - expression: dyn(request.options).?gracePeriodSeconds.orValue(0) >= oldObject.metadata.?deletionGracePeriodSeconds.orValue(0)
    reason: Forbidden
    message: Berth's controller may not shorten a grace period that has begun
  - expression: |-
      [dyn(request.options).?gracePeriodSeconds.orValue(0)].all(grace, grace <= 600 &&
        (grace >= 30 || grace >= oldObject.spec.terminationGracePeriodSeconds ||
          !has(oldObject.spec.nodeName) || oldObject.status.phase in ['Succeeded', 'Failed']))
    reason: Forbidden
    message: Berth's controller must give a pod its own grace period or 30 s, and at most 600 s
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-replacements-only
spec:
  policyName: berth-replacements-only
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-disruption-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods/status
  matchConditions:
  - name: written-by-the-controller
    expression: 'request.userInfo.username == ''system:serviceaccount:{{ .Release.Namespace }}:berth-controller'''
  variables:
  - name: before
    expression: dyn(oldObject.status)
  - name: after
    expression: dyn(object.status)
  validations:
  - expression: |-
      namespaceObject.metadata.?labels[?'berth.mcp/account'].hasValue() &&
      ['labels', 'annotations', 'finalizers'].all(field,
        dyn(object.metadata)[?field] == dyn(oldObject.metadata)[?field]) &&
      [variables.before, variables.after].all(side, side.all(field,
        field == 'conditions' || variables.before[?field] == variables.after[?field])) &&
      variables.before.?conditions.orValue([]).filter(condition, condition.type != 'DisruptionTarget') ==
        variables.after.?conditions.orValue([]).filter(condition, condition.type != 'DisruptionTarget')
    reason: Forbidden
    message: Berth's controller may change only the condition DisruptionTarget, and only of an account's pod
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-disruption-only
spec:
  policyName: berth-disruption-only
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-finalizers-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - configmaps
    - apiGroups:
      - berth.mcp
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - accounts
      - plans
  matchConditions:
  - name: written-by-berth
    expression: |-
      ['berth-controller', 'berth-admission'].exists(name,
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:' + name)
  - name: not-admission-publishing-its-settings
    expression: |-
      !(request.kind.kind == 'ConfigMap' && request.name == 'berth-settings' &&
        request.userInfo.username.endsWith(':berth-admission'))
  validations:
  - expression: |-
      ['data', 'binaryData', 'immutable', 'spec'].all(field, dyn(object)[?field] == dyn(oldObject)[?field]) &&
      ['labels', 'ownerReferences'].all(field, dyn(object.metadata)[?field] == dyn(oldObject.metadata)[?field]) &&
      (request.kind.kind == 'Account' ||
        dyn(object.metadata)[?'annotations'] == dyn(oldObject.metadata)[?'annotations'])
    reason: Forbidden
    message: Berth may change only the finalizers of a ConfigMap or a Plan, and the finalizers and annotations of an Account
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-finalizers-only
spec:
  policyName: berth-finalizers-only
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-touch-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - replicasets
      - statefulsets
      - daemonsets
    - apiGroups:
      - batch
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - jobs
  matchConditions:
  - name: written-by-the-controller
    expression: 'request.userInfo.username == ''system:serviceaccount:{{ .Release.Namespace }}:berth-controller'''
  variables:
  - name: before
    expression: dyn(oldObject.metadata).?annotations.orValue({})
  - name: after
    expression: dyn(object.metadata).?annotations.orValue({})
  validations:
  - expression: |-
      object.spec == oldObject.spec &&
      ['labels', 'ownerReferences', 'finalizers'].all(field,
        dyn(object.metadata)[?field] == dyn(oldObject.metadata)[?field]) &&
      [variables.before, variables.after].all(side, side.all(key,
        key == 'berth.mcp/touched' || variables.before[?key] == variables.after[?key]))
    reason: Forbidden
    message: Berth may change only the annotation berth.mcp/touched of a workload
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-touch-only
spec:
  policyName: berth-touch-only
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-opened-accounts-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - berth.mcp
      apiVersions:
      - v1
      operations:
      - DELETE
      resources:
      - accounts
  matchConditions:
  - name: deleted-by-admission
    expression: 'request.userInfo.username == ''system:serviceaccount:{{ .Release.Namespace }}:berth-admission'''
  validations:
  - expression: |-
      oldObject.metadata.?annotations[?'berth.mcp/opened'].hasValue() && oldObject.metadata.generation == 1 &&
      dyn(oldObject.spec) == {'plan': 'free', 'mode': 'enforce'}
    reason: Forbidden
    message: Berth may delete only an Account that it opened, and that nobody has changed
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-opened-accounts-only
spec:
  policyName: berth-opened-accounts-only
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-own-leases
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: '{{ .Release.Namespace }}'
    objectSelector:
      matchExpressions:
      - key: berth.mcp/journal
        operator: DoesNotExist
    resourceRules:
    - apiGroups:
      - coordination.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - leases
  validations:
  - expression: |-
      !request.userInfo.username.startsWith('system:serviceaccount:{{ .Release.Namespace }}:berth-') ||
      request.userInfo.username.endsWith(':' + request.name) ||
      request.name.startsWith('berth-journal-') ||
      request.name.startsWith('berth-metering') && request.userInfo.username.endsWith(':berth-controller') ||
      request.name.startsWith('berth-surge-') && !request.userInfo.username.endsWith(':berth-scheduler')
    reason: Forbidden
    message: a server of Berth may write only its own Lease, the journals and the surge records
  - expression: |-
      oldObject == null || !oldObject.metadata.name.startsWith('berth-surge-') ||
      request.userInfo.username.startsWith('system:serviceaccount:{{ .Release.Namespace }}:berth-') ||
      has(namespaceObject.metadata.deletionTimestamp)
    reason: Forbidden
    message: only Berth may change or delete an account's surge record; to give the account more, raise its surge or its totals
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-own-leases
spec:
  policyName: berth-own-leases
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-final-statements
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - berth.mcp
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - statements
  validations:
  - expression: |-
      object.metadata.generation == oldObject.metadata.generation ||
      string(oldObject.through).startsWith(oldObject.month) && !has(oldObject.deleted)
    reason: Forbidden
    message: this Statement is complete, and may have been invoiced, so it cannot change
  - expression: object.since != oldObject.since || timestamp(object.through) >= timestamp(oldObject.through)
    reason: Forbidden
    message: this is an older copy of the Statement, which already has all that the copy has
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-final-statements
spec:
  policyName: berth-final-statements
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-unpruned-plans
  annotations:
    argocd.argoproj.io/sync-wave: '-1'
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - berth.mcp
      apiVersions:
      - v1
      operations:
      - DELETE
      resources:
      - plans
      resourceNames:
      - free
      - pro
      - enterprise
  validations:
  - expression: |-
      !['argocd.argoproj.io/tracking-id', 'kubectl.kubernetes.io/last-applied-configuration'].exists(note,
        oldObject.metadata.?annotations[?note].hasValue()) &&
      !['app.kubernetes.io/instance', 'kustomize.toolkit.fluxcd.io/name', 'applyset.kubernetes.io/part-of'].exists(label,
        oldObject.metadata.?labels[?label].hasValue())
    reason: Forbidden
    message: a sync may not prune this Plan, whose prices would be lost. To take it from the tool that tracks it, remove its annotations argocd.argoproj.io/tracking-id and kubectl.kubernetes.io/last-applied-configuration and its labels app.kubernetes.io/instance, kustomize.toolkit.fluxcd.io/name and applyset.kubernetes.io/part-of. It then stays, unless you delete it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-unpruned-plans
  annotations:
    argocd.argoproj.io/sync-wave: '-1'
spec:
  policyName: berth-unpruned-plans
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-preemption-only
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - DELETE
      resources:
      - pods
  matchConditions:
  - name: deleted-by-berths-scheduler
    expression: 'request.userInfo.username == ''system:serviceaccount:{{ .Release.Namespace }}:berth-scheduler'''
  validations:
  - expression: oldObject.spec.?priority.orValue(0) < 1000000000
    reason: Forbidden
    message: Berth's scheduler may not delete a pod of Berth's own priority or above
  - expression: |-
      oldObject.status.?conditions.orValue([]).exists(condition,
        condition.type == 'DisruptionTarget' && condition.status == 'True')
    reason: Forbidden
    message: Berth's scheduler may delete only a pod that is marked as a DisruptionTarget
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-preemption-only
spec:
  policyName: berth-preemption-only
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-backend-access
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - rbac.authorization.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - clusterroles
      - clusterrolebindings
      - rolebindings
  matchConditions:
  - name: written-by-a-backend
    expression: |-
      authorizer.group('backend.berth.mcp').resource('confinement').check('accept').allowed() &&
      !authorizer.group('rbac.authorization.k8s.io').resource('clusterroles').check('bind').allowed()
  variables:
  - name: item
    expression: 'request.operation == ''DELETE'' ? dyn(oldObject) : dyn(object)'
  - name: name
    expression: variables.item.metadata.name
  - name: account
    expression: variables.item.metadata.?labels[?'berth.mcp/account'].orValue('')
  validations:
  - expression: |-
      variables.account != '' && size(variables.item.metadata.labels) == 1 &&
      (request.kind.kind == 'RoleBinding' || variables.name == 'berth-account-' + variables.account)
    reason: Forbidden
    message: a backend may write only the roles and bindings that berth account grant makes
  - expression: |-
      request.kind.kind != 'ClusterRole' || !has(variables.item.aggregationRule) &&
      variables.item.rules.all(rule, size(rule.apiGroups) == 1 && size(rule.resources) == 1 &&
        [rule.apiGroups[0] + '/' + rule.resources[0]].all(resource,
          resource in ['scheduling.k8s.io/priorityclasses', 'node.k8s.io/runtimeclasses'] &&
            rule.verbs.all(verb, verb in ['get', 'list']) ||
          rule.verbs == ['get'] && resource == 'berth.mcp/plans' ||
          rule.verbs == ['get'] && has(rule.resourceNames) && rule.resourceNames.all(name,
            resource == 'berth.mcp/accounts' && name == variables.account ||
            resource == 'coordination.k8s.io/leases' && name == 'berth-surge-' + variables.account ||
            resource == 'berth.mcp/statements' && name.startsWith(variables.account + '-') &&
              size(name) == size(variables.account + '-YYYY-MM'))))
    reason: Forbidden
    message: a backend's ClusterRole may let a tenant read only its own account
  - expression: request.kind.kind != 'ClusterRoleBinding' || variables.item.roleRef.name == variables.name
    reason: Forbidden
    message: across the cluster, a backend may bind only an account's own ClusterRole
  - expression: |-
      request.kind.kind != 'RoleBinding' || variables.item.roleRef.kind == 'ClusterRole' &&
      (request.namespace == '{{ .Release.Namespace }}'
        ? variables.item.roleRef.name == 'berth-limit-reader' && variables.name == 'berth-limit-reader-' + variables.account
        : variables.item.roleRef.name in ['berth-tenant', 'edit'] &&
          variables.name in ['berth-tenant-' + variables.account, 'berth-editor-' + variables.account] &&
          (request.operation == 'DELETE' ||
            request.namespace != 'kube-system' && namespaceObject.metadata.?labels[?'berth.mcp/account'].hasValue()))
    reason: Forbidden
    message: a backend may bind only berth-tenant and edit in an account's namespace, and berth-limit-reader in Berth's
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-backend-access
spec:
  policyName: berth-backend-access
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-backend-namespaces
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - namespaces
  matchConditions:
  - name: written-by-a-backend
    expression: |-
      authorizer.group('backend.berth.mcp').resource('confinement').check('accept').allowed() &&
      !authorizer.group('rbac.authorization.k8s.io').resource('clusterroles').check('bind').allowed()
  variables:
  - name: before
    expression: 'oldObject == null ? {} : dyn(oldObject.metadata).?labels.orValue({})'
  - name: after
    expression: 'object == null ? variables.before : dyn(object.metadata).?labels.orValue({})'
  validations:
  - expression: '''berth.mcp/account'' in (oldObject == null ? variables.after : variables.before)'
    reason: Forbidden
    message: a backend may only make a namespace for an account, and move or delete one that has an account; an administrator can add this one with berth account update
  - expression: |-
      [variables.before, variables.after].all(side, side.all(key,
        key in ['berth.mcp/account', 'kubernetes.io/metadata.name'] || variables.before[?key] == variables.after[?key])) &&
      (object == null || (oldObject == null ? !has(object.metadata.annotations) :
        object.metadata.?annotations == oldObject.metadata.?annotations))
    reason: Forbidden
    message: a backend may set no label of a namespace but berth.mcp/account, and no annotation
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-backend-namespaces
spec:
  policyName: berth-backend-namespaces
  validationActions:
  - Deny
