{{/* Made by `make generate` from manifests/priority.yaml. Do not edit. */}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: berth
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 30
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing:
        queues: 16
        handSize: 4
        queueLengthLimit: 100
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth
spec:
  priorityLevelConfiguration:
    name: berth
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        namespace: '{{ .Release.Namespace }}'
        name: berth-admission
    - kind: ServiceAccount
      serviceAccount:
        namespace: '{{ .Release.Namespace }}'
        name: berth-scheduler
    - kind: ServiceAccount
      serviceAccount:
        namespace: '{{ .Release.Namespace }}'
        name: berth-controller
    resourceRules:
    - apiGroups:
      - '*'
      resources:
      - '*'
      verbs:
      - '*'
      namespaces:
      - '*'
      clusterScope: true
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth
value: 1000000000
description: For Berth's own pods. While they are down, no governed pod can be created.
