"""Deblurring and upscaling."""
