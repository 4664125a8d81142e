# The work that needs one owner. One replica leads, and no verdict on a pod depends on either.
apiVersion: apps/v1
kind: Deployment
metadata: {name: berth-controller, namespace: berth-system}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: berth-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-controller, app.kubernetes.io/part-of: berth, berth.mcp/knows-gate: "true"}
    spec:
      serviceAccountName: berth-controller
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
            matchLabels: {app.kubernetes.io/name: berth-controller}
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth-controller}
      containers:
        - name: controller
          image: mcp-berth:0.3.0
          args: [serve, controller]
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
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: berth-controller, namespace: berth-system}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: berth-controller}
