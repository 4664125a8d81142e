"""Decides which ResourceLimit and default sizes a pod gets, and applies them to the pod."""
