"""Debiased, time-aware recommendation for RecBole."""
