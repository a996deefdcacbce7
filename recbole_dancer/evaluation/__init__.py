"""Metrics, intervals and item reweighting, on arrays."""
