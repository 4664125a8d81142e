# Made by `make generate` from webhook/berth/model/resource_names.py. Do not edit.
# A misspelt total would be no cap, and what has a misspelt price would be free.
# The CRDs cannot check these keys, as their values have no one type.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-plan-totals
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - berth.mcp
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - plans
      - accounts
  variables:
  - name: stored
    expression: 'oldObject == null ? {} : dyn(oldObject.spec).?overrides.orValue(dyn(oldObject.spec)).?total.orValue({})'
  - name: unknown
    expression: |-
      dyn(object.spec).?overrides.orValue(dyn(object.spec)).?total.orValue({}).filter(key, !(key in variables.stored) &&
        !(key.matches('^(cpu|memory|disk|storage|pods|persistentvolumeclaims|resourceclaims|hugepages-(1|2|4|8|16|32|64|128|256|512)[KMG]i|[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/([*]|[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?))$') &&
        !key.matches('^(requests[.]|limits[.]|count/)|[.](storageclass[.]storage|deviceclass[.]resource)[.]k8s[.]io/')))
  - name: meant
    expression: |-
      string(variables.unknown[0]).substring(size(string(variables.unknown[0]).find('^(requests[.]|limits[.]|count/)')))
        .replace('ephemeral-storage', 'disk')
  validations:
  - expression: size(variables.unknown) == 0
    messageExpression: |-
      'total cannot cap ' + string(variables.unknown[0]) + ': ' + ((variables.meant.matches('^(cpu|memory|disk|storage|pods|persistentvolumeclaims|resourceclaims|hugepages-(1|2|4|8|16|32|64|128|256|512)[KMG]i|[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/([*]|[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?))$') &&
        !variables.meant.matches('^(requests[.]|limits[.]|count/)|[.](storageclass[.]storage|deviceclass[.]resource)[.]k8s[.]io/'))
        ? 'write ' + variables.meant
        : 'use cpu, memory, disk, storage, pods, persistentvolumeclaims, resourceclaims, hugepages-SIZE, DOMAIN/NAME or DOMAIN/*, with a SIZE such as 2Mi. A ResourceQuota can cap other things')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-plan-totals
spec:
  policyName: berth-plan-totals
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-plan-prices
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - berth.mcp
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - plans
      - accounts
  variables:
  - name: stored
    expression: 'oldObject == null ? {} : dyn(oldObject.spec).?overrides.orValue(dyn(oldObject.spec)).?prices.?perHour.orValue({})'
  - name: unknown
    expression: |-
      dyn(object.spec).?overrides.orValue(dyn(object.spec)).?prices.?perHour.orValue({}).filter(key, !(key in variables.stored) &&
        !(key.matches('^(cpu|memory|disk|storage|pods|persistentvolumeclaims|resourceclaims|hugepages-(1|2|4|8|16|32|64|128|256|512)[KMG]i|[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/([*]|[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?))$') &&
        !key.matches('^(requests[.]|limits[.]|count/)|[.](storageclass[.]storage|deviceclass[.]resource)[.]k8s[.]io/')))
  - name: meant
    expression: |-
      string(variables.unknown[0]).substring(size(string(variables.unknown[0]).find('^(requests[.]|limits[.]|count/)')))
        .replace('ephemeral-storage', 'disk')
  validations:
  - expression: size(variables.unknown) == 0
    messageExpression: |-
      'perHour cannot price ' + string(variables.unknown[0]) + ': ' + ((variables.meant.matches('^(cpu|memory|disk|storage|pods|persistentvolumeclaims|resourceclaims|hugepages-(1|2|4|8|16|32|64|128|256|512)[KMG]i|[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/([*]|[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?))$') &&
        !variables.meant.matches('^(requests[.]|limits[.]|count/)|[.](storageclass[.]storage|deviceclass[.]resource)[.]k8s[.]io/'))
        ? 'write ' + variables.meant
        : 'use cpu, memory, disk, storage, pods, persistentvolumeclaims, resourceclaims, hugepages-SIZE, DOMAIN/NAME or DOMAIN/*, with a SIZE such as 2Mi. A ResourceQuota can cap other things')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-plan-prices
spec:
  policyName: berth-plan-prices
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-plan-included
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - berth.mcp
      apiVersions:
      - v1
      operations:
      - CREATE
      - UPDATE
      resources:
      - plans
      - accounts
  variables:
  - name: stored
    expression: 'oldObject == null ? {} : dyn(oldObject.spec).?overrides.orValue(dyn(oldObject.spec)).?prices.?included.orValue({})'
  - name: unknown
    expression: |-
      dyn(object.spec).?overrides.orValue(dyn(object.spec)).?prices.?included.orValue({}).filter(key, !(key in variables.stored) &&
        !(key.matches('^(cpu|memory|disk|storage|pods|persistentvolumeclaims|resourceclaims|hugepages-(1|2|4|8|16|32|64|128|256|512)[KMG]i|[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/([*]|[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?))$') &&
        !key.matches('^(requests[.]|limits[.]|count/)|[.](storageclass[.]storage|deviceclass[.]resource)[.]k8s[.]io/')))
  - name: meant
    expression: |-
      string(variables.unknown[0]).substring(size(string(variables.unknown[0]).find('^(requests[.]|limits[.]|count/)')))
        .replace('ephemeral-storage', 'disk')
  validations:
  - expression: size(variables.unknown) == 0
    messageExpression: |-
      'included cannot cover ' + string(variables.unknown[0]) + ': ' + ((variables.meant.matches('^(cpu|memory|disk|storage|pods|persistentvolumeclaims|resourceclaims|hugepages-(1|2|4|8|16|32|64|128|256|512)[KMG]i|[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/([*]|[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?))$') &&
        !variables.meant.matches('^(requests[.]|limits[.]|count/)|[.](storageclass[.]storage|deviceclass[.]resource)[.]k8s[.]io/'))
        ? 'write ' + variables.meant
        : 'use cpu, memory, disk, storage, pods, persistentvolumeclaims, resourceclaims, hugepages-SIZE, DOMAIN/NAME or DOMAIN/*, with a SIZE such as 2Mi. A ResourceQuota can cap other things')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-plan-included
spec:
  policyName: berth-plan-included
  validationActions:
  - Deny
