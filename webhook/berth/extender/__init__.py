"""The kube-scheduler extender: filter, prioritize, preempt, bind, and waking."""
