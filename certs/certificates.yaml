# A long-lived CA signs the serving certificate, so that renewing that leaves the caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: berth-self-signed, namespace: berth-system}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: berth-ca, namespace: berth-system}
spec:
  isCA: true
  commonName: berth-ca
  secretName: berth-ca
  duration: 87600h
  # cert-manager publishes one CA at a time, with no overlap. With its key kept, a renewed CA still verifies.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: berth-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: berth-ca, namespace: berth-system}
spec:
  ca: {secretName: berth-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: berth-admission, namespace: berth-system}
spec:
  dnsNames: [berth-admission.berth-system.svc]
  secretName: berth-admission-cert-manager
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: berth-ca}
