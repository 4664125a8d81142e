"""What several use cases share: their inputs, their view of the cluster and their wording."""
