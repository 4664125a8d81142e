# Prometheus rules. They expect port 8080 of all Berth's pods to be scraped, the admission pods' as the job
# `berth-admission`.
groups:
  - name: berth
    rules:
      - alert: BerthAdmissionDown
        expr: absent(up{job="berth-admission"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No admission replica answers, so no governed pod can be created.
          description: Run `berth status`. To let pods through meanwhile, `berth enforcement off`.
      - alert: BerthEnforcementOff
        expr: max(berth_enforcement_mode{mode="off"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Enforcement is off, so new pods get no size, placement or seat, and no plan holds them back.
          description: Run `berth enforcement on`, and then `berth limit sync`.
      - alert: BerthUnenforcedPods
        expr: sum(berth_unenforced_pods) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pod(s) lack what admission gives, and may be neither charged nor billed."
          description: Run `berth report` to see which, and `berth limit sync` to replace them.
      - alert: BerthAdmissionSlow
        expr: >-
          histogram_quantile(0.99, sum by (le) (rate(berth_request_seconds_bucket{handler=~".*-pods"}[5m]))) > 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Admission takes seconds. Look at the API server's and etcd's latency first.
      - alert: BerthLedgerWritesFailing
        expr: sum(rate(berth_ledger_writes_total{outcome="error"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Grants cannot be recorded, so pods are told to try again.
      - alert: BerthCacheStale
        expr: max by (cache) (berth_cache_age_seconds) > 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The cache {{ $labels.cache }} has not heard from the API server for minutes.
      - alert: BerthCertificateExpiring
        expr: min by (certificate) (berth_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate expires within 14 days, so renewal is failing.
      - alert: BerthNotCollecting
        expr: absent(time() - berth_usage_collected_timestamp_seconds < 300)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller has not collected usage for five minutes, so the alerts below are blind.
          description: Run `berth status`, and check that the pods of `berth-controller` are scraped.
      - alert: BerthBillsBehind
        expr: time() - min(berth_statement_through_timestamp_seconds) > 7200 or sum(rate(berth_statement_writes_total{outcome="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Statements are not being written. Pods that end meanwhile may go unbilled.
      - alert: BerthPlanMissing
        expr: max by (account) (berth_account_plan_missing) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The Plan of the account {{ $labels.account }} is missing, so it is billed at its earlier prices or at none.
          description: Run `berth status`. Create the Plan or change the Account's before the month ends, when the bill becomes final.
      # A full account or a busy container is normal, and its tenant's to act on. Those have Events instead.
      - alert: BerthAccountOverPlan
        expr: max by (account) (berth_account_over_plan) == 1 unless max by (account) (berth_account_suspended) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The account {{ $labels.account }} holds more than its plan allows, so its evicted pods may not come back.
          description: Run `berth account get` to see by what. Then raise its plan, or run `berth account trim`.
      - alert: BerthSuspendedPodsRemain
        expr: >-
          max by (account) (berth_account_allocated{resource="pods"}) > 0
          and max by (account) (berth_account_suspended) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The account {{ $labels.account }} is suspended, and still has {{ $value }} pod(s).
          description: Run `berth status`. A pod that was already terminating keeps the grace period that it had.
      - alert: BerthPoolExhausted
        expr: max by (resource) (berth_pool_waiters) > 0 and (max by (resource) (berth_pool_free) < 1 or max by (resource) (berth_pool_idle) > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pods wait for {{ $labels.resource }}, of which none is free, or what is free is kept idle.
      - alert: BerthPoolStale
        expr: max by (resource) (berth_pool_stale_sets) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A collector of {{ $labels.resource }} has stopped reporting, so its set grants nothing new.
