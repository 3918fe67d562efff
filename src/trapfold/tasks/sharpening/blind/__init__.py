"""Blind estimation of a uniform blur kernel."""
