"""Code that several commands share: parsing input, reading the cluster, simulating admission, and wording."""
