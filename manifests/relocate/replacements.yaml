# Made by `make generate` from manifests/ and certs/. Do not edit.
apiVersion: builtin
kind: ReplacementTransformer
metadata: {name: berth-namespace}
replacements:
- source: {kind: Deployment, name: berth-admission, fieldPath: metadata.namespace}
  targets:
  - select: {kind: CustomResourceDefinition, name: plans.berth.mcp}
    fieldPaths: [spec.names.categories.1]
    options: {delimiter: berth-in-, index: 1}
  - select: {kind: ClusterRoleBinding, name: berth-admission}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: RoleBinding, name: berth-admission}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: ClusterRoleBinding, name: berth-extender}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: ClusterRoleBinding, name: berth-scheduler}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: ClusterRoleBinding, name: berth-volume-scheduler}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: RoleBinding, name: berth-scheduler}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: ClusterRoleBinding, name: berth-controller}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: RoleBinding, name: berth-controller}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: ClusterRoleBinding, name: berth-first-plans}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: FlowSchema, name: berth}
    fieldPaths: [spec.rules.0.subjects.0.serviceAccount.namespace]
  - select: {kind: FlowSchema, name: berth}
    fieldPaths: [spec.rules.0.subjects.1.serviceAccount.namespace]
  - select: {kind: FlowSchema, name: berth}
    fieldPaths: [spec.rules.0.subjects.2.serviceAccount.namespace]
  - select: {kind: ValidatingAdmissionPolicy, name: berth-queue-gate}
    fieldPaths: [spec.matchConditions.0.expression]
    options: {delimiter: ':', index: 2}
  - select: {kind: ValidatingAdmissionPolicy, name: berth-replacements-only}
    fieldPaths: [spec.matchConditions.0.expression]
    options: {delimiter: ':', index: 2}
  - select: {kind: ValidatingAdmissionPolicy, name: berth-replacements-only}
    fieldPaths: [spec.validations.0.expression]
    options: {delimiter: '''', index: 5}
  - select: {kind: ValidatingAdmissionPolicy, name: berth-disruption-only}
    fieldPaths: [spec.matchConditions.0.expression]
    options: {delimiter: ':', index: 2}
  - select: {kind: ValidatingAdmissionPolicy, name: berth-finalizers-only}
    fieldPaths: [spec.matchConditions.0.expression]
    options: {delimiter: ':', index: 2}
  - select: {kind: ValidatingAdmissionPolicy, name: berth-touch-only}
    fieldPaths: [spec.matchConditions.0.expression]
    options: {delimiter: ':', index: 2}
  - select: {kind: ValidatingAdmissionPolicy, name: berth-opened-accounts-only}
    fieldPaths: [spec.matchConditions.0.expression]
    options: {delimiter: ':', index: 2}
  - select: {kind: ValidatingAdmissionPolicy, name: berth-own-leases}
    fieldPaths: ['spec.matchConstraints.namespaceSelector.matchLabels.[kubernetes.io/metadata.name]']
  - select: {kind: ValidatingAdmissionPolicy, name: berth-own-leases}
    fieldPaths: [spec.validations.0.expression]
    options: {delimiter: ':', index: 2}
  - select: {kind: ValidatingAdmissionPolicy, name: berth-own-leases}
    fieldPaths: [spec.validations.1.expression]
    options: {delimiter: ':', index: 2}
  - select: {kind: ValidatingAdmissionPolicy, name: berth-preemption-only}
    fieldPaths: [spec.matchConditions.0.expression]
    options: {delimiter: ':', index: 2}
  - select: {kind: ValidatingAdmissionPolicy, name: berth-backend-access}
    fieldPaths: [spec.validations.3.expression]
    options: {delimiter: '''', index: 5}
  - select: {kind: Deployment, name: berth-admission}
    fieldPaths: ['spec.template.spec.containers.[name=admission].env.[name=BERTH_NAMESPACE].value']
  - select: {kind: ValidatingAdmissionPolicy, name: berth-own-namespace}
    fieldPaths: ['spec.matchConstraints.namespaceSelector.matchLabels.[kubernetes.io/metadata.name]']
  - select: {kind: ConfigMap, name: berth-scheduler}
    fieldPaths: ['data.[config.yaml]']
    options: {delimiter: '"', index: 1}
  - select: {kind: Deployment, name: berth-scheduler}
    fieldPaths: ['spec.template.spec.containers.[name=extender].env.[name=BERTH_NAMESPACE].value']
  - select: {kind: Deployment, name: berth-controller}
    fieldPaths: ['spec.template.spec.containers.[name=controller].env.[name=BERTH_NAMESPACE].value']
  - select: {kind: MutatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=account-pods.berth.mcp].clientConfig.service.namespace']
  - select: {kind: MutatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=account-pods.berth.mcp].namespaceSelector.matchExpressions.1.values.1']
  - select: {kind: MutatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=other-pods.berth.mcp].clientConfig.service.namespace']
  - select: {kind: MutatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=other-pods.berth.mcp].namespaceSelector.matchExpressions.1.values.1']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=account-pods.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=account-pods.berth.mcp].namespaceSelector.matchExpressions.1.values.1']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=other-pods.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=other-pods.berth.mcp].namespaceSelector.matchExpressions.1.values.1']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=ending-pods.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=ending-pods.berth.mcp].namespaceSelector.matchExpressions.1.values.1']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=account-claims.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=account-claims.berth.mcp].namespaceSelector.matchExpressions.1.values.1']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=resource-sets.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=accounts.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=plans.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=specified-limits.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=orchestrator-limits.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=workloads.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=workloads.berth.mcp].namespaceSelector.matchExpressions.1.values.1']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=workloads.berth.mcp].matchConditions.0.expression']
    options: {delimiter: ':', index: 5}
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=other-daemon-sets.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=other-daemon-sets.berth.mcp].namespaceSelector.matchExpressions.1.values.1']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=other-daemon-sets.berth.mcp].matchConditions.0.expression']
    options: {delimiter: ':', index: 2}
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=autoscalers.berth.mcp].clientConfig.service.namespace']
  - select: {kind: ValidatingWebhookConfiguration, name: berth}
    fieldPaths: ['webhooks.[name=autoscalers.berth.mcp].namespaceSelector.matchExpressions.1.values.1']
  - select: {kind: Certificate, name: berth-admission}
    fieldPaths: [spec.dnsNames.0]
    options: {delimiter: ., index: 1}
  - select: {name: berth, annotationSelector: cert-manager.io/inject-ca-from}
    fieldPaths: ['metadata.annotations.[cert-manager.io/inject-ca-from]']
    options: {delimiter: /, index: 0}
