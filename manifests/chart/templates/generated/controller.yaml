{{/* Made by `make generate` from manifests/controller.yaml. Do not edit. */}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-controller
  namespace: '{{ .Release.Namespace }}'
spec:
  replicas: {{ .Values.controller.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-controller
        app.kubernetes.io/part-of: berth
        berth.mcp/knows-gate: 'true'
        {{- range $name, $value := .Values.podLabels }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: berth-controller
      priorityClassName: berth
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.controller.nodeSelector }}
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
            app.kubernetes.io/name: berth-controller
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: berth-controller
      containers:
      - name: controller
        image: {{ include "berth.image" . | quote }}
        args:
        - serve
        - controller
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
        {{- with .Values.controller.kubeletCaConfigMap }}
        - name: BERTH_KUBELET_CA
          value: /etc/berth/kubelet/ca.crt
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
        resources: {{ toJson .Values.controller.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        {{- with .Values.image.pullPolicy }}
        imagePullPolicy: {{ toJson . }}
        {{- end }}
        {{- with .Values.controller.kubeletCaConfigMap }}
        volumeMounts:
        - name: kubelet-ca
          mountPath: /etc/berth/kubelet
          readOnly: true
        {{- end }}
      {{- with .Values.controller.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.controller.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.controller.kubeletCaConfigMap }}
      volumes:
      - name: kubelet-ca
        configMap:
          name: {{ quote . }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-controller
  namespace: '{{ .Release.Namespace }}'
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-controller
