# A stock kube-scheduler with the extender beside it, so that the cluster's own scheduler needs no change.
apiVersion: v1
kind: ConfigMap
metadata: {name: berth-scheduler, namespace: berth-system}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: true, resourceNamespace: "berth-system", resourceName: berth-scheduler}
    # A pod that has waited long must not sit out a long back-off when its licence comes free.
    podInitialBackoffSeconds: 1
    podMaxBackoffSeconds: 1
    profiles:
      - schedulerName: berth
        # Sampling happens before the extender is asked, and would miss the one node that has the resource.
        percentageOfNodesToScore: 100
        pluginConfig:
          - name: NodeResourcesFit
            args: {ignoredResourceGroups: [berth.mcp]}
    extenders:
      - urlPrefix: http://127.0.0.1:8888
        filterVerb: filter
        prioritizeVerb: prioritize
        preemptVerb: preempt
        bindVerb: bind
        # Decides among nodes that are otherwise alike, and yields to a preferred node affinity.
        weight: 1
        nodeCacheCapable: true
        ignorable: false # Otherwise a refused bind would be made by the default binder.
---
# The extender notes here what the pods do not show of the queue. It is shipped, since RBAC cannot limit
# `create` to a name.
apiVersion: v1
kind: ConfigMap
metadata: {name: berth-queue, namespace: berth-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: berth-scheduler, namespace: berth-system}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: berth-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-scheduler, app.kubernetes.io/part-of: berth, berth.mcp/knows-gate: "true"}
    spec:
      serviceAccountName: berth-scheduler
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
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth-scheduler}
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth-scheduler}
      containers:
        - name: scheduler
          # Must be the API server's minor version or the one before. `berth install` sees to that.
          image: registry.k8s.io/kube-scheduler:v1.34.3
          command: [kube-scheduler]
          args: [--config=/etc/berth/config.yaml, --authentication-skip-lookup]
          startupProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe: # /healthz says yes even if the API server has never answered.
            httpGet: {path: /readyz, port: 10259, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 4Gi} # It caches every pod and node.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
        - name: extender
          image: mcp-berth:0.3.0
          args: [serve, extender]
          env:
            - {name: BERTH_NAMESPACE, value: berth-system}
            - {name: BERTH_LOG_LEVEL, value: info}
          ports:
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
      volumes:
        - name: config
          configMap: {name: berth-scheduler}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: berth-scheduler, namespace: berth-system}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: berth-scheduler}
