"""What would happen to manifests, or to a container of some size."""
