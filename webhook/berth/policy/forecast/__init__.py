"""Predicts whether a workload's pods would be admitted and run, and when a refused workload should retry."""
