# For owners of a control plane: the cluster's own kube-scheduler, calling Berth's extender.
# Run admission with --scheduler-name=default-scheduler, and the extender with --listen, --tls-dir and --client-ca.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}
profiles:
  - schedulerName: default-scheduler
    percentageOfNodesToScore: 100 # Otherwise it may never try the one node that has the resource.
extenders:
  - urlPrefix: https://berth-extender.example.com:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 1
    nodeCacheCapable: true
    enableHTTPS: true
    tlsConfig: # Without caFile the scheduler would not verify the extender.
      caFile: /etc/kubernetes/berth/ca.crt
      certFile: /etc/kubernetes/berth/tls.crt
      keyFile: /etc/kubernetes/berth/tls.key
    # Only pods that ask for one of these are sent to the extender, so list every name that you publish.
    managedResources:
      - {name: berth.mcp/gpu, ignoredByScheduler: true}
      - {name: berth.mcp/license_x, ignoredByScheduler: true}
