"""Having refused workloads try again as soon as their pods would fit."""
