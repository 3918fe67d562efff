"""Deconvolution of volumes with photon noise."""
