# Made by `make generate` from tools/crds.yaml.j2 and webhook/berth/model/resource_names.py. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: plans.berth.mcp
spec:
  group: berth.mcp
  scope: Cluster
  # The second category tells Berth's commands its namespace: any user may read categories, through discovery.
  names: {kind: Plan, plural: plans, singular: plan, categories: [berth, berth-in-berth-system]}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: CPU, type: string, jsonPath: .spec.total.cpu}
        - {name: Memory, type: string, jsonPath: .spec.total.memory}
        - {name: Disk, type: string, jsonPath: .spec.total.disk}
        - {name: Pods, type: string, jsonPath: .spec.total.pods}
        - {name: Storage, type: string, jsonPath: .spec.total.storage}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: What the accounts on one plan may use.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                perContainer:
                  description: The largest limits that one container may have. What is left out has no maximum.
                  type: object
                  properties: &sizes
                    cpu: &quantity
                      # A string, an integer or a fraction such as 0.5. No schema type says that, so the
                      # type is open, and the last five rules shut out objects, lists and booleans.
                      x-kubernetes-preserve-unknown-fields: true
                      pattern: '^\+?([0-9]{1,12}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTP]i|[numkMGTP]|[eE][+-]?[0-9])?$|^[0-9]{1,19}$'
                      minimum: 0
                      maximum: 1000000000000000000
                      minProperties: 1
                      maxProperties: 0
                      minItems: 1
                      maxItems: 0
                      not: {enum: [true, false]}
                    memory: *quantity
                    disk: *quantity
                total:
                  description: >-
                    Caps on the sum over an account's pods and claims. What is left out has no cap.
                    A key is cpu, memory, disk, storage, pods, persistentvolumeclaims, resourceclaims,
                    hugepages-SIZE, DOMAIN/NAME or DOMAIN/*. The last stands for each name of its domain that
                    is not listed.
                  type: object
                  maxProperties: 256
                  additionalProperties: *quantity
                defaults:
                  description: Limits for a server container that has none. Unless given, 500m, 512Mi and 5Gi.
                  type: object
                  properties: *sizes
                helperDefaults:
                  description: Limits for other and init containers that have none. Unless given, 100m, 128Mi and 512Mi.
                  type: object
                  properties: *sizes
                requestShare:
                  description: The request of a container whose limit Berth chose, as a share of that limit. Unless given, 0.1, 1 and 0.1.
                  type: object
                  properties:
                    cpu: &share
                      <<: *quantity
                      pattern: '^(0|0?\.[0-9]{1,3}|1(\.0{1,3})?)$'
                      maximum: 1
                    memory: *share
                    disk: *share
                maxGraceSeconds:
                  description: The longest grace period. A pod's longer one is lowered to it. Unless given, 3600.
                  type: integer
                  minimum: 1
                  maximum: 1000000000
                surge:
                  description: Room beyond the totals, for pods that replace a terminating pod or one of an earlier revision.
                  type: object
                  properties:
                    pods:
                      description: How many replacements may be over the plan at a time. Unless given, none.
                      type: integer
                      minimum: 0
                      maximum: 32
                    seconds:
                      description: How long each may be, before Berth deletes it. Unless given, 600.
                      type: integer
                      minimum: 1
                      maximum: 86400
                maxPriority:
                  description: The highest priority that a pod may have. The cluster's default PriorityClass is always allowed.
                  type: integer
                  format: int32
                  minimum: -2147483648
                  maximum: 2147483647
                weight:
                  description: The account's share of a host or floating resource that pods wait for. Unless given, 1.
                  type: integer
                  minimum: 1
                  maximum: 1000000
                prices:
                  description: What a month and an hour cost. A change applies from when it is made.
                  type: object
                  required: [currency]
                  properties:
                    currency: {description: An ISO 4217 code such as USD., type: string, pattern: '^[A-Z]{3}$'}
                    perHour:
                      description: >-
                        The price of a core of cpu, a GiB of what is counted in bytes, or one of anything else.
                        A key is cpu, memory, disk, storage, pods, persistentvolumeclaims, resourceclaims,
                        hugepages-SIZE, DOMAIN/NAME or DOMAIN/*. The last stands for each name of its domain that
                        is not listed.
                      type: object
                      maxProperties: 256
                      additionalProperties: &decimal
                        # A decimal, quoted or not, in the same way as a quantity.
                        x-kubernetes-preserve-unknown-fields: true
                        pattern: '^([0-9]{1,12}(\.[0-9]{0,18})?|\.[0-9]{1,18})$'
                        minimum: 0
                        maximum: 1000000000000
                        minProperties: 1
                        maxProperties: 0
                        minItems: 1
                        maxItems: 0
                        not: {enum: [true, false]}
                    perMonth: *decimal
                    included:
                      description: The hours a month that perMonth covers, by the names of perHour. Both are prorated by the second.
                      type: object
                      maxProperties: 256
                      additionalProperties: *decimal
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: accounts.berth.mcp
spec:
  group: berth.mcp
  scope: Cluster
  names: {kind: Account, plural: accounts, singular: account, categories: [berth]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Plan, type: string, jsonPath: .spec.plan}
        - {name: Mode, type: string, jsonPath: .spec.mode}
        - {name: CPU, type: string, jsonPath: .status.summary.cpu}
        - {name: Memory, type: string, jsonPath: .status.summary.memory}
        - {name: Disk, type: string, jsonPath: .status.summary.disk}
        - {name: Pods, type: string, jsonPath: .status.summary.pods}
        - {name: Storage, type: string, jsonPath: .status.summary.storage}
        - {name: Devices, type: string, jsonPath: .status.summary.devices}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A tenant, which is charged for the pods of every namespace labelled berth.mcp/account=NAME.
          type: object
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63} # It is also a label value.
            spec:
              type: object
              default: {}
              properties:
                plan:
                  description: The name of a Plan.
                  default: free
                  <<: &name
                    type: string
                    maxLength: 253
                    pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                mode:
                  description: In observe mode Berth counts and warns, but changes and refuses nothing.
                  type: string
                  enum: [enforce, observe]
                  default: enforce
                suspended:
                  description: While true, Berth ends the account's pods, and refuses new pods and growing claims, in any mode.
                  type: boolean
                overrides:
                  description: Merged over the Plan's spec, key by key.
                  type: object
                  properties:
                    perContainer:
                      description: The largest limits that one container may have. What is left out has no maximum.
                      type: object
                      properties: &sizes
                        cpu: &quantity
                          # A string, an integer or a fraction such as 0.5. No schema type says that, so the
                          # type is open, and the last five rules shut out objects, lists and booleans.
                          x-kubernetes-preserve-unknown-fields: true
                          pattern: '^\+?([0-9]{1,12}(\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTP]i|[numkMGTP]|[eE][+-]?[0-9])?$|^[0-9]{1,19}$'
                          minimum: 0
                          maximum: 1000000000000000000
                          minProperties: 1
                          maxProperties: 0
                          minItems: 1
                          maxItems: 0
                          not: {enum: [true, false]}
                        memory: *quantity
                        disk: *quantity
                    total:
                      description: >-
                        Caps on the sum over an account's pods and claims. What is left out has no cap.
                        A key is cpu, memory, disk, storage, pods, persistentvolumeclaims, resourceclaims,
                        hugepages-SIZE, DOMAIN/NAME or DOMAIN/*. The last stands for each name of its domain that
                        is not listed.
                      type: object
                      maxProperties: 256
                      additionalProperties: *quantity
                    defaults:
                      description: Limits for a server container that has none. Unless given, 500m, 512Mi and 5Gi.
                      type: object
                      properties: *sizes
                    helperDefaults:
                      description: Limits for other and init containers that have none. Unless given, 100m, 128Mi and 512Mi.
                      type: object
                      properties: *sizes
                    requestShare:
                      description: The request of a container whose limit Berth chose, as a share of that limit. Unless given, 0.1, 1 and 0.1.
                      type: object
                      properties:
                        cpu: &share
                          <<: *quantity
                          pattern: '^(0|0?\.[0-9]{1,3}|1(\.0{1,3})?)$'
                          maximum: 1
                        memory: *share
                        disk: *share
                    maxGraceSeconds:
                      description: The longest grace period. A pod's longer one is lowered to it. Unless given, 3600.
                      type: integer
                      minimum: 1
                      maximum: 1000000000
                    surge:
                      description: Room beyond the totals, for pods that replace a terminating pod or one of an earlier revision.
                      type: object
                      properties:
                        pods:
                          description: How many replacements may be over the plan at a time. Unless given, none.
                          type: integer
                          minimum: 0
                          maximum: 32
                        seconds:
                          description: How long each may be, before Berth deletes it. Unless given, 600.
                          type: integer
                          minimum: 1
                          maximum: 86400
                    maxPriority:
                      description: The highest priority that a pod may have. The cluster's default PriorityClass is always allowed.
                      type: integer
                      format: int32
                      minimum: -2147483648
                      maximum: 2147483647
                    weight:
                      description: The account's share of a host or floating resource that pods wait for. Unless given, 1.
                      type: integer
                      minimum: 1
                      maximum: 1000000
                    prices:
                      description: What a month and an hour cost. A change applies from when it is made.
                      type: object
                      properties:
                        currency: {description: An ISO 4217 code such as USD., type: string, pattern: '^[A-Z]{3}$'}
                        perHour:
                          description: >-
                            The price of a core of cpu, a GiB of what is counted in bytes, or one of anything else.
                            A key is cpu, memory, disk, storage, pods, persistentvolumeclaims, resourceclaims,
                            hugepages-SIZE, DOMAIN/NAME or DOMAIN/*. The last stands for each name of its domain that
                            is not listed.
                          type: object
                          maxProperties: 256
                          additionalProperties: &decimal
                            # A decimal, quoted or not, in the same way as a quantity.
                            x-kubernetes-preserve-unknown-fields: true
                            pattern: '^([0-9]{1,12}(\.[0-9]{0,18})?|\.[0-9]{1,18})$'
                            minimum: 0
                            maximum: 1000000000000
                            minProperties: 1
                            maxProperties: 0
                            minItems: 1
                            maxItems: 0
                            not: {enum: [true, false]}
                        perMonth: *decimal
                        included:
                          description: The hours a month that perMonth covers, by the names of perHour. Both are prorated by the second.
                          type: object
                          maxProperties: 256
                          additionalProperties: *decimal
                resourceLimitRules:
                  description: The first rule that matches a pod's labels picks its ResourceLimit, whatever the pod names.
                  type: array
                  maxItems: 256
                  items:
                    type: object
                    required: [selector, resourceLimit]
                    properties:
                      resourceLimit: *name
                      selector:
                        description: A label selector. An empty one matches every pod.
                        type: object
                        properties:
                          matchLabels: {type: object, additionalProperties: {type: string}}
                          matchExpressions:
                            type: array
                            maxItems: 64
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key: {type: string}
                                operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                                values: {type: array, items: {type: string}}
                              x-kubernetes-validations:
                                - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                                  message: In and NotIn need values; Exists and DoesNotExist take none
                defaultResourceLimit:
                  description: The ResourceLimit of pods that get none in another way.
                  <<: *name
                allowedResourceLimits:
                  description: If set, pods may have only these ResourceLimits, and only from shared namespaces.
                  type: array
                  items: *name
            status:
              description: For people to read. Berth writes it a few seconds after a change, and never decides by it.
              type: object
              x-kubernetes-map-type: atomic # Tracking an owner for each field slows every write.
              properties:
                used:
                  description: The sum over the account's pods and claims.
                  type: object
                  additionalProperties: {type: string}
                hard:
                  description: The account's totals, with its overrides applied. What is left out has no cap.
                  type: object
                  additionalProperties: {type: string}
                scope:
                  description: The namespaces that were summed.
                  type: array
                  items: {type: string}
                summary:
                  description: Used and total, for kubectl's columns.
                  type: object
                  additionalProperties: {type: string}
                conditions:
                  description: Suspended and OverPlan, each with its time and cause.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False"]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourcesets.berth.mcp
spec:
  group: berth.mcp
  scope: Cluster
  names: {kind: ResourceSet, plural: resourcesets, singular: resourceset, categories: [berth]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      selectableFields: [{jsonPath: .spec.type}]
      additionalPrinterColumns:
        - {name: Type, type: string, jsonPath: .spec.type}
        - {name: Held, type: string, jsonPath: .status.used}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The countable resources of one host, or a group of floating ones. Pods ask for berth.mcp/NAME.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [type]
              x-kubernetes-validations:
                - rule: self.type == 'Host' || !has(self.address)
                  message: only a Host set has an address
              properties:
                type:
                  description: A Host set is named after its Node. A Floating set is named freely.
                  type: string
                  enum: [Host, Floating]
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: the type of a set cannot change}
                address:
                  description: The host's IPv4 or IPv6 address, by which collectors may name it.
                  type: string
                  maxLength: 45
                  x-kubernetes-validations:
                    - {rule: isIP(self), message: must be an IPv4 or IPv6 address}
                preemption:
                  description: >-
                    Whether a waiting pod may evict holders. Unless given, Never. LowerPriority takes from pods of
                    lower priority. FairShare also takes from pods of equal priority in an account above its share.
                  type: string
                  enum: [Never, LowerPriority, FairShare]
                reserveSeconds:
                  description: >-
                    How long in any hour one account may keep units for pods that are not on a node, while a pod of
                    another could start on them. Unless given, 600.
                  type: integer
                  minimum: 1
                  maximum: 3600
                resources:
                  description: By name. What is free is value, less usedOutside, less what pods hold.
                  type: object
                  maxProperties: 256
                  x-kubernetes-validations:
                    - rule: self.all(name, name.matches('^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                      message: >-
                        no pod could request such a name: use 1 to 63 letters, digits, '-', '_' or '.',
                        starting and ending with a letter or digit
                  additionalProperties:
                    type: object
                    required: [value, version]
                    x-kubernetes-validations:
                      - rule: self == oldSelf || self.version > oldSelf.version
                        messageExpression: >-
                          'a changed entry needs a higher version: %d is not above the stored %d'
                          .format([self.version, oldSelf.version])
                      - rule: has(self.observedAt) || !has(self.ttlSeconds)
                        message: ttlSeconds needs observedAt
                    properties:
                      value:
                        description: The capacity. It may be a fraction.
                        type: number
                        minimum: 0
                        maximum: 1000000000000000000
                      version:
                        description: Must rise whenever the entry changes.
                        type: integer
                        format: int64
                        minimum: 0
                      usedOutside:
                        description: What others than this cluster's pods have taken.
                        type: number
                        minimum: 0
                        maximum: 1000000000000000000
                      observedAt:
                        description: When the figures were measured.
                        type: string
                        format: date-time
                      ttlSeconds:
                        description: This long after observedAt the entry is stale, and grants nothing new.
                        type: integer
                        format: int32
                        minimum: 1
            status:
              description: For people to read. Berth writes it a few seconds after a change, and never decides by it.
              type: object
              x-kubernetes-map-type: atomic # Tracking an owner for each field slows every write.
              properties:
                used:
                  description: What bound pods hold.
                  type: object
                  additionalProperties: {type: string}
                scope:
                  description: The resources that were summed.
                  type: array
                  items: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podusages.berth.mcp
spec:
  group: berth.mcp
  scope: Namespaced
  names: {kind: PodUsage, plural: podusages, singular: podusage}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pod, type: string, jsonPath: ".metadata.ownerReferences[0].name"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: What one pod's containers use, in millicores and bytes. Read it with `berth usage`.
          type: object
          properties:
            threshold:
              description: The percentage of a limit above which an alert fires.
              type: number
            containers:
              type: object
              maxProperties: 256
              additionalProperties:
                type: object
                properties:
                  latest:
                    description: By resource, which is cpu, memory or disk.
                    type: object
                    maxProperties: 3
                    additionalProperties:
                      type: object
                      properties:
                        value: {type: integer, format: int64, minimum: 0}
                        time: {type: string, format: date-time, description: When it was measured.}
                        until: {type: string, format: date-time, description: When it is too old to show.}
                        pushed: {type: boolean, description: Whether it came from `berth usage record`.}
                        problem: {type: string, maxLength: 1024, description: Why the last collection brought no sample.}
                        alerting: {type: boolean}
                        warnedAt: {type: string, format: date-time, description: When it was last said to be rising.}
                  history:
                    description: By hour of the day in UTC, from "00" to "23".
                    type: object
                    maxProperties: 24
                    additionalProperties:
                      type: object
                      required: [time]
                      properties:
                        time: {type: string, format: date-time, description: The start of the hour.}
                        peaks:
                          type: object
                          maxProperties: 3
                          additionalProperties: {type: integer, format: int64, minimum: 0}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: statements.berth.mcp
spec:
  group: berth.mcp
  scope: Cluster
  names: {kind: Statement, plural: statements, singular: statement}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Account, type: string, jsonPath: .account}
        - {name: Month, type: string, jsonPath: .month}
        - {name: Through, type: string, jsonPath: .through}
      schema:
        openAPIV3Schema:
          description: What one account held in one month, named ACCOUNT-YYYY-MM. Read it with `berth bill`.
          type: object
          required: [account, month, since, through]
          properties:
            account: {type: string, maxLength: 63}
            month: {type: string, pattern: '^2[0-9]{3}-(0[1-9]|1[0-2])$'}
            since: {type: string, format: date-time, description: When metering of this month began.}
            through: {type: string, format: date-time, description: The rows hold everything before this instant.}
            deleted: {type: string, format: date-time, description: When its account was deleted. Its name then ends in this time.}
            terms:
              description: The plans and prices in the order in which they applied.
              type: array
              items:
                type: object
                properties:
                  plan: {type: string}
                  isPlanMissing: {type: boolean, description: The next terms that have a Plan replace these.}
                  since: {type: string, format: date-time}
                  prices:
                    type: object
                    properties:
                      currency: {type: string}
                      perMonth: {type: string}
                      included: {type: object, additionalProperties: {type: string}}
                      perHour: {type: object, additionalProperties: {type: string}}
            days:
              description: >-
                A row for each UTC day and each of its terms, as DAY TERMS NAME=HELD[,USED,MEASURED]...
                TERMS counts from 0. The figures are cores, bytes or units, multiplied by seconds.
                MEASURED is the part of HELD for which USED is known.
              type: array
              items:
                type: string
                pattern: '^[0-9]{1,2} [0-9]+( [^ =]+=[0-9]+(\.[0-9]{1,3})?((,[0-9]+(\.[0-9]{1,3})?){2})?)*$'
            gaps:
              description: When Berth was not watching. What left no trace of itself from then is not in the rows.
              type: array
              items:
                type: object
                required: [start, end]
                properties:
                  start: {type: string, format: date-time}
                  end: {type: string, format: date-time}
            holding:
              description: The sum of what was held just before `through`.
              type: object
              x-kubernetes-map-type: atomic
              additionalProperties: {type: string}
            namespaces:
              description: Each namespace's part of the rows under one of the terms, and its part of `holding`.
              type: array
              items:
                type: object
                required: [name, terms]
                properties:
                  name: {type: string}
                  terms: {type: integer, minimum: 0}
                  held: {type: object, additionalProperties: {type: string}}
                  holding: {type: object, additionalProperties: {type: string}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloadusages.berth.mcp
spec:
  group: berth.mcp
  scope: Namespaced
  names: {kind: WorkloadUsage, plural: workloadusages, singular: workloadusage}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Workload, type: string, jsonPath: .workload}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: 14 days of one workload's use, in millicores and bytes. Read it with `berth recommend`.
          type: object
          required: [workload]
          properties:
            workload: {type: string, maxLength: 320, description: KIND/NAME.}
            containers:
              type: object
              maxProperties: 32
              additionalProperties:
                type: object
                properties:
                  limits: &figures
                    type: object
                    maxProperties: 3
                    additionalProperties: {type: integer, format: int64, minimum: 0}
                  resourceLimit: {type: string, maxLength: 253, description: The one that sized it.}
                  days:
                    description: By date in UTC, over all of the workload's pods.
                    type: object
                    maxProperties: 14
                    additionalProperties:
                      type: object
                      properties:
                        peaks: *figures
                        p95: *figures
                        limits: *figures
                        hours: {type: integer, minimum: 0, description: A bit for each hour that has a sample.}
                        seconds: {type: integer, minimum: 0, description: "How long it was sampled, summed over the pods."}
                        killedAtLimit: {type: integer, format: int64, minimum: 0, description: The memory limit under which it was OOM-killed.}
                        histograms:
                          description: Until the day is over, as BUCKET:COUNT... Bucket N ends at 1.05 to the power N.
                          type: object
                          maxProperties: 3
                          additionalProperties: {type: string, maxLength: 16384, pattern: '^([0-9]{1,3}:[1-9][0-9]{0,11} ?)+$'}
