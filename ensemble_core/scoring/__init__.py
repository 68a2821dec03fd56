"""Fused prediction: many trees summed in one pass."""
