{{/* Made by `make generate` from manifests/admission.yaml. Do not edit. */}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-admission
  namespace: '{{ .Release.Namespace }}'
  {{- if not .Values.scheduler.enabled }}
  annotations:
    berth.mcp/no-scheduler: 'true'
  {{- end }}
spec:
  replicas: {{ .Values.admission.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: {{ ternary 1 0 .Values.admission.hostNetwork }}
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-admission
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-admission
        app.kubernetes.io/part-of: berth
        berth.mcp/knows-gate: 'true'
        {{- range $name, $value := .Values.podLabels }}
        {{ quote $name }}: {{ quote $value }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: berth-admission
      priorityClassName: berth
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.admission.nodeSelector }}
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
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
        matchLabelKeys:
        - pod-template-hash
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: berth-admission
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: berth-admission
      containers:
      - name: admission
        image: {{ include "berth.image" . | quote }}
        args:
        - serve
        - admission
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
        {{- if ne (int .Values.admission.port) 8443 }}
        - name: BERTH_LISTEN
          value: {{ printf ":%v" .Values.admission.port | quote }}
        {{- end }}
        {{- if ne (int .Values.admission.healthPort) 8080 }}
        - name: BERTH_HEALTH_LISTEN
          value: {{ printf ":%v" .Values.admission.healthPort | quote }}
        {{- end }}
        {{- with include "berth.mountedSecret" . }}
        - name: BERTH_TLS_DIR
          value: /etc/berth/tls
        {{- end }}
        ports:
        - name: https
          containerPort: {{ .Values.admission.port }}
        - name: health
          containerPort: {{ .Values.admission.healthPort }}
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
        resources: {{ toJson .Values.admission.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        {{- with include "berth.mountedSecret" . }}
        - name: tls
          mountPath: /etc/berth/tls
          readOnly: true
        {{- end }}
        {{- with .Values.image.pullPolicy }}
        imagePullPolicy: {{ toJson . }}
        {{- end }}
      volumes:
      - name: tmp
        emptyDir:
          medium: Memory
          sizeLimit: 8Mi
      {{- with include "berth.mountedSecret" . }}
      - name: tls
        secret:
          secretName: {{ quote . }}
      {{- end }}
      {{- with .Values.admission.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.admission.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- if .Values.admission.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-admission
  namespace: '{{ .Release.Namespace }}'
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-admission
---
apiVersion: v1
kind: Service
metadata:
  name: berth-admission
  namespace: '{{ .Release.Namespace }}'
spec:
  selector:
    app.kubernetes.io/name: berth-admission
  ports:
  - name: https
    port: {{ .Values.admission.servicePort }}
    targetPort: https
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-own-namespace
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: '{{ .Release.Namespace }}'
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
  - expression: '!object.metadata.?labels[''berth.mcp/account''].hasValue()'
    reason: Forbidden
    message: Berth's own namespace cannot belong to an account; leave out the label berth.mcp/account
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-own-namespace
spec:
  policyName: berth-own-namespace
  validationActions:
  - Deny
