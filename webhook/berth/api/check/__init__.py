"""`berth check`: predicts whether admission would accept some manifests, or a container of a given size."""
