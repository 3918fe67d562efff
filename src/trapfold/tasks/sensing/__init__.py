"""Compressive sensing of images and speech."""
