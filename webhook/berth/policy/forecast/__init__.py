"""What would become of a workload's pods, and when a refused one should try again."""
