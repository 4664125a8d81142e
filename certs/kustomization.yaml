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
        path: /metadata/annotations
        value: {cert-manager.io/inject-ca-from: berth-system/berth-admission}
