"""Which ResourceLimit a pod gets, and what that changes in the pod."""
