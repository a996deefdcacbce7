"""Confidence intervals and significance tests, over users and over shifts in demand."""
