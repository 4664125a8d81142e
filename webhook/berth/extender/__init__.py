"""The kube-scheduler extender, which grants host and floating resources to pods in queue order."""
