{{/* Made by `make generate` from manifests/scheduler.yaml. Do not edit. */}}
{{- if .Values.scheduler.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-scheduler
  namespace: '{{ .Release.Namespace }}'
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: true, resourceNamespace: "{{ .Release.Namespace }}", resourceName: berth-scheduler}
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
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-queue
  namespace: '{{ .Release.Namespace }}'
{{- if .Values.scheduler.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-scheduler
  namespace: '{{ .Release.Namespace }}'
spec:
  replicas: {{ .Values.scheduler.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-scheduler
        app.kubernetes.io/part-of: berth
        berth.mcp/knows-gate: 'true'
        {{- range $name, $value := .Values.podLabels }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: berth-scheduler
      priorityClassName: berth
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.scheduler.nodeSelector }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        {{- if not .Values.openshift }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: berth-scheduler
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: berth-scheduler
      containers:
      - name: scheduler
        image: {{ include "berth.schedulerImage" . | quote }}
        command:
        - kube-scheduler
        args:
        - --config=/etc/berth/config.yaml
        - --authentication-skip-lookup
        {{- with include "berth.emulatedVersion" . }}
        - {{ print "--emulated-version=" . }}
        {{- end }}
        startupProbe:
          httpGet:
            path: /healthz
            port: 10259
            scheme: HTTPS
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 150
        readinessProbe:
          httpGet:
            path: /readyz
            port: 10259
            scheme: HTTPS
          periodSeconds: 2
          timeoutSeconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: 10259
            scheme: HTTPS
          timeoutSeconds: 5
          failureThreshold: 6
        resources: {{ toJson .Values.scheduler.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: config
          mountPath: /etc/berth
          readOnly: true
        {{- with .Values.extraEnv }}
        env: {{ toJson . }}
        {{- end }}
      - name: extender
        image: {{ include "berth.image" . | quote }}
        args:
        - serve
        - extender
        env:
        - name: BERTH_NAMESPACE
          value: '{{ .Release.Namespace }}'
        {{- range $name, $value := .Values.settings }}
        - name: {{ printf "BERTH_%s" (snakecase $name | upper) }}
          value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
        {{- end }}
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - name: health
          containerPort: 8080
        startupProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 150
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          periodSeconds: 2
          timeoutSeconds: 3
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          timeoutSeconds: 5
          failureThreshold: 6
        resources: {{ toJson .Values.scheduler.extenderResources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        {{- with .Values.image.pullPolicy }}
        imagePullPolicy: {{ toJson . }}
        {{- end }}
      volumes:
      - name: config
        configMap:
          name: berth-scheduler
      {{- with .Values.scheduler.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.scheduler.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
{{- end }}
{{- if .Values.scheduler.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-scheduler
  namespace: '{{ .Release.Namespace }}'
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-scheduler
{{- end }}
