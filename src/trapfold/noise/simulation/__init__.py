"""Simulated sensors and camera pipelines, on the device of the input.

To teach the blind denoiser another kind of noise, add a branch to `sensors.BRANCHES`.
Images are (batch, 1 or 3, height, width), nominally in [0, 1]. The parameter ranges are design
choices that span the sensors described; none is fitted to data.
"""
