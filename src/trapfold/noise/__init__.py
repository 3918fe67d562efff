"""Estimation of noise levels and outliers."""
