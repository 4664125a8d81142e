# `berth install`, the sandbox and the tests read this list too, so it holds resources and nothing else.
# To set images or flags, use it as the base of your own kustomization: see docs/install.md.
# plans.yaml is left out, as each apply would reset the Plans. The controller creates them in a cluster that has none.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crds.yaml
  - rbac.yaml
  - roles.yaml
  - priority.yaml
  - policies.yaml
  - plan-names.yaml
  - admission.yaml
  - scheduler.yaml
  - controller.yaml
  - network.yaml
  - webhooks.yaml
