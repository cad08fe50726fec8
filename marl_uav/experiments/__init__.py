"""Scoring policies, training runs and comparisons."""
