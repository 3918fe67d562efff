"""Reconstruction quality of the shipped models, beside their peers."""
