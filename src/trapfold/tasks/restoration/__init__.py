"""Restoration through any linear operator, with a denoiser as the prior."""
