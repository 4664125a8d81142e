{{/* Made by `make generate` from certs/certificates.yaml. Do not edit. */}}
{{- if eq .Values.certificates.source "cert-manager" }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: berth-self-signed
  namespace: '{{ .Release.Namespace }}'
spec:
  selfSigned: {}
{{- end }}
{{- if eq .Values.certificates.source "cert-manager" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-ca
  namespace: '{{ .Release.Namespace }}'
spec:
  isCA: true
  commonName: berth-ca
  secretName: berth-ca
  duration: 87600h
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Never
  issuerRef:
    name: berth-self-signed
{{- end }}
{{- if eq .Values.certificates.source "cert-manager" }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: berth-ca
  namespace: '{{ .Release.Namespace }}'
spec:
  ca:
    secretName: berth-ca
{{- end }}
{{- if eq .Values.certificates.source "cert-manager" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-admission
  namespace: '{{ .Release.Namespace }}'
spec:
  dnsNames:
  - 'berth-admission.{{ .Release.Namespace }}.svc'
  secretName: berth-admission-cert-manager
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef:
    name: berth-ca
{{- end }}
