"""Noise-free scenes that photographs lack: fluorescent specimens and star fields."""

import math
from collections.abc import Callable

import torch
from numpy.random import Generator
from torch import Tensor

from trapfold.noise.simulation.sampling import BatchRandom, blur_gaussian


def vary_photographs(images: Tensor, random: BatchRandom) -> Tensor:
    """Darken, defocus, flatten or overexpose some of the `images`."""
    images = random.choose(0.12, images ** random.uniform(1.3, 3), images)
    images = blur_gaussian(images, random.log_uniform(0.5, 2.2) * random.bernoulli(0.2))
    mean = images.mean((2, 3), keepdim=True)
    images = random.choose(0.07, mean + (images - mean) * random.log_uniform(0.02, 0.5), images)
    return random.choose(0.1, images * 1.3 - 0.1, images).clamp(0, 1)


def render_specimens(images: Tensor, rng: Generator) -> Tensor:
    """Render filaments, cells, puncta and haze in each channel, with `images` as the texture."""
    planes = images.flatten(0, 1)[:, None]
    random = BatchRandom(planes, rng)

    def sample_weight(probability: float) -> Tensor:
        return random.uniform() * random.bernoulli(probability)

    def render_filaments() -> Tensor:
        """Trace a level set of a smooth field."""
        size = random.log_uniform(3, 14)
        field = random.sample_field(size * random.log_uniform(0.5, 2), size) + random.uniform(-1, 1)
        slope = torch.hypot(*torch.gradient(field, dim=(2, 3)))
        distance = field / (slope * random.log_uniform(0.5, 2) + 1e-6)
        return (-distance.square()).exp() * (
            random.sample_field(random.log_uniform(3, 12)) + 0.4
        ).relu()

    outline = random.sample_field(random.log_uniform(4, 20)) + random.uniform(-1.2, 0.8)
    cells = (outline * random.log_uniform(2, 30)).sigmoid()
    membranes = 4 * cells * (1 - cells)
    granules = (random.sample_field(random.log_uniform(0.8, 4)) * random.uniform(0, 0.5)).exp()
    texture = granules * (planes + random.uniform(0.05, 1))
    filaments = render_filaments() + render_filaments() + render_filaments() * sample_weight(0.7)
    puncta = _render_point_sources(
        random, random.log_uniform(0.5, 2), random.log_uniform(3e-4, 2e-2), lambda tail: -tail.log()
    )
    detail = filaments * sample_weight(0.55) + puncta * sample_weight(0.5)
    bodies = cells * (sample_weight(0.7) + 0.03) + membranes * sample_weight(0.25)
    scene = texture * bodies + detail * random.choose(0.5, cells, 1)
    scene = random.choose(
        0.45, planes ** random.uniform(1.3, 4) * random.choose(0.4, cells, 1), scene
    )
    haze = blur_gaussian(scene, random.log_uniform(3, 12)) * 2 * random.uniform() ** 3
    scene = blur_gaussian(scene, random.log_uniform(0.5, 2)) + haze
    scene = scene / scene.amax((2, 3), keepdim=True).clamp_min(0.05)
    return (scene * random.log_uniform(0.2, 1.5) + 0.15 * random.uniform() ** 5).view(images.shape)


def render_star_fields(images: Tensor, random: BatchRandom) -> Tensor:
    """Render sparse to crowded stars over `images`, in units of the background noise.

    The FWHM is from 0.6 to 5 pixels, and the peaks follow a power law up to 1e5. Single bright
    pixels are part of the scene: one image cannot tell a hot pixel from a source.
    """
    sigma = 0.25 * 9 ** random.uniform() ** 1.3
    density = random.log_uniform(3e-4, 0.1) / sigma.square().clamp_min(0.5)
    min_peak, max_peak = random.log_uniform(0.5, 30), random.log_uniform(200, 1e5)
    exponent = random.uniform(0.5, 1.8)
    stars = _render_point_sources(
        random, sigma, density, lambda tail: (min_peak * tail**-exponent).minimum(max_peak)
    )
    colours = random.log_uniform(0.6, 1.4, images.shape[1])
    extinction = random.choose(0.3, (0.3 * random.sample_field(4)).exp(), 1)
    is_spike = (random.uniform_like(images) < random.log_uniform(1e-4, 3e-3)) & random.bernoulli(
        0.2
    )
    spikes = is_spike * 10 * 100 ** random.uniform_like(images)
    background = random.choose(0.6, blur_gaussian(images, random.log_uniform(1, 10)), images)
    background = background * random.log_uniform(0.5, 80) * random.bernoulli(0.8)
    return stars * colours * extinction + spikes + background


def _render_point_sources(
    random: BatchRandom, sigma: Tensor, density: Tensor, compute_peak: Callable[[Tensor], Tensor]
) -> Tensor:
    """Render `density` sources per pixel, at half-pixel positions, with a Gaussian core and wings.

    `compute_peak` is the inverse survival function of the peaks.
    """
    grid = torch.empty(random.batch_size, 1, 2 * random.height, 2 * random.width)
    sites = (random.uniform_like(grid) < density / 4) * compute_peak(1 - random.uniform_like(grid))

    def render(scale: float, aspect: Tensor | float = 1) -> Tensor:
        return blur_gaussian(sites, 2 * scale * sigma, 2 * scale * sigma * aspect, stride=2)

    wings = (render(2.2) + 0.3 * render(6)) * random.uniform(-0.2, 0.4).relu()
    return (
        (render(1, random.log_uniform(0.85, 1.2)) + wings) * 8 * math.pi * (sigma.square() + 0.06)
    )
