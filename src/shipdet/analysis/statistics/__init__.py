"""Confidence intervals for differences between variants, and train-test leakage."""
