# Berth's namespace is also named in settings, selectors and policies, where kustomize's `namespace` does not reach.
# To install elsewhere, give your kustomization both:
#
#   namespace: platform
#   transformers: [path/to/berth/manifests/relocate]
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [replacements.yaml]
