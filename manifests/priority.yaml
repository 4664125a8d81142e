# Pod creates hold their seats in the API server while they wait for Berth. Without seats of its own,
# the ledger's write would queue behind the very requests that wait for it.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: berth}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 30
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 100}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: berth}
spec:
  priorityLevelConfiguration: {name: berth}
  matchingPrecedence: 1000 # Ahead of `service-accounts`, at 9000.
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {namespace: berth-system, name: berth-admission}}
        - {kind: ServiceAccount, serviceAccount: {namespace: berth-system, name: berth-scheduler}}
        - {kind: ServiceAccount, serviceAccount: {namespace: berth-system, name: berth-controller}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
---
# The highest value that is not reserved. GKE allows the system classes outside kube-system only by quota.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: berth}
value: 1000000000
description: For Berth's own pods. While they are down, no governed pod can be created.
