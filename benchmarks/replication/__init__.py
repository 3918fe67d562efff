"""Replications of the published experiments on unfolded LADMM and deep dictionaries."""
