"""Ratios and rates, with their confidence intervals."""
