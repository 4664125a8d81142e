# Berth with its serving certificate from cert-manager, instead of its own CA.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../manifests
  - certificates.yaml
patches:
  - path: mount.yaml
  - target: {kind: (Mutating|Validating)WebhookConfiguration, name: berth}
    patch: |
      - op: add
        path: /metadata/annotations/cert-manager.io~1inject-ca-from
        value: berth-system/berth-admission
