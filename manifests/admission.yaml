apiVersion: apps/v1
kind: Deployment
metadata: {name: berth-admission, namespace: berth-system}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: berth-admission}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-admission, app.kubernetes.io/part-of: berth, berth.mcp/knows-gate: "true"}
    spec:
      serviceAccountName: berth-admission
      priorityClassName: berth
      enableServiceLinks: false # They would be BERTH_* variables.
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          # Required, or an autoscaler packs the replicas onto one node. A lone node has no skew, and takes both.
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor # A node that is being drained is no place to wait for.
          matchLabelKeys: [pod-template-hash] # The pods that a rollout replaces do not count.
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth-admission}
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth-admission}
      containers:
        - name: admission
          image: mcp-berth:0.3.0
          args: [serve, admission]
          env:
            - {name: BERTH_NAMESPACE, value: berth-system}
            - {name: BERTH_LOG_LEVEL, value: info}
          ports:
            - {name: https, containerPort: 8443}
            - {name: health, containerPort: 8080}
          startupProbe: # Five minutes, for a crowded node. Readiness waits for the caches, however long.
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 200m, memory: 192Mi}
            limits: {memory: 1Gi} # No CPU limit: throttling here would slow every governed pod.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp # The key passes through a file on its way into OpenSSL.
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: berth-admission, namespace: berth-system}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: berth-admission}
---
apiVersion: v1
kind: Service
metadata: {name: berth-admission, namespace: berth-system}
spec:
  selector: {app.kubernetes.io/name: berth-admission}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Admission is never sent the pods of its own namespace, and an account's tenant could change Berth there.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: berth-own-namespace}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: berth-system}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [namespaces, namespaces/status, namespaces/finalize]}
  validations:
    - expression: |-
        !object.metadata.?labels['berth.mcp/account'].hasValue()
      reason: Forbidden
      message: Berth's own namespace cannot belong to an account; leave out the label berth.mcp/account
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: berth-own-namespace}
spec: {policyName: berth-own-namespace, validationActions: [Deny]}
