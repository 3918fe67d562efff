"""Quality of `restore` and of `recover` with a user's matrix, beside least squares."""

import numpy as np
import torch

import trapfold
from benchmarks.harness.images import (
    compute_mean_psnr,
    create_generator,
    crop_centre,
    read_image_set,
)
from benchmarks.harness.results import Table
from trapfold.operators.base import FunctionOperator

RATIO = 0.3


def tabulate_patterns(data, size=128, image_count=None):
    images = _read_crops(data, size, image_count)
    signed = trapfold.Hadamard((size, size), round(RATIO * size**2))
    binary = FunctionOperator(
        lambda x: (signed.forward(x) + x.sum()) / 2, lambda y: (signed.adjoint(y) + y.sum()) / 2
    )
    batches = [torch.tensor(image).float()[None] for image in images]
    # Both sets of patterns span the same rows, so they have the same pseudo-inverse.
    pseudo_inverses = [signed.adjoint(signed.forward(x)) / size**2 for x in batches]
    rows = [
        {
            "Patterns": f"{name} Hadamard, whole image (`restore`)",
            "trapfold": compute_mean_psnr(
                images, (trapfold.restore(operator.forward(x)[0], operator) for x in batches)
            ),
            "Pseudo-inverse": compute_mean_psnr(images, pseudo_inverses),
        }
        for name, operator in (("±1", signed), ("0/1", binary))
    ]
    random_binary = create_generator(0).integers(0, 2, (round(RATIO * 256), 256))
    for name, matrix in (("±1", 2 * random_binary - 1), ("0/1", random_binary)):
        estimates = (trapfold.recover(trapfold.sense(image, matrix=matrix)) for image in images)
        projections = (_project_blocks(image, matrix, 16) for image in images)
        rows.append(
            {
                "Patterns": f"{name} random, 16×16 blocks (`recover`)",
                "trapfold": compute_mean_psnr(images, estimates),
                "Pseudo-inverse": compute_mean_psnr(images, projections),
            }
        )
    return Table(
        title=f"Your own patterns at {RATIO:.0%}: PSNR in dB",
        data=f"The central {size}² of {len(images)} Set11 images, without noise.",
        protocol="Hadamard patterns in order of increasing frequency. PSNR in 8 bits.",
        peer="The minimum-norm solution.",
        rows=rows,
    )


def tabulate_complex_image(data, size=128, image_count=4):
    from sigpy import app, mri

    line_indices = np.arange(size) - size // 2
    mask = np.outer((line_indices % 4 == 0) | (abs(line_indices) < 8), np.ones(size))
    sense = mri.linop.Sense(mri.birdcage_maps((8, size, size)), weights=mask)
    phase = np.exp(1j * np.add.outer(3 * line_indices / size, 6 * (line_indices / size) ** 2))
    psnrs = []
    for index, magnitude in enumerate(_read_crops(data, size, image_count)):
        image = magnitude * phase / 255
        b = sense(image) + mask * (
            create_generator(index).normal(0, 0.005, (*sense.oshape, 2)) @ [1, 1j]
        )
        estimates = [trapfold.restore(b, sense)] + [
            app.LinearLeastSquares(sense, b, max_iter=count, show_pbar=False).run()
            for count in (5, 10, 20, 40, 80)
        ]
        psnr, *peer_psnrs = (-10 * np.log10(np.mean(abs(x - image) ** 2)) for x in estimates)
        psnrs.append((psnr, max(peer_psnrs)))
    psnr, peer_psnr = np.mean(psnrs, 0)
    return Table(
        title="A complex image through SigPy's SENSE operator: PSNR in dB",
        data=f"The central {size}² of {len(psnrs)} Set11 images, with a smooth phase.",
        protocol="8 coils; every fourth line and the central 15; noise of 0.5% of the peak in "
        "each part. `restore` runs with its defaults. PSNR of the complex error.",
        peer="SigPy's conjugate gradients, at the best of 5 to 80 iterations for each image.",
        rows=[{"trapfold": psnr, "Conjugate gradients": peer_psnr}],
    )


def _read_crops(data, size, image_count):
    images = read_image_set(data / "images/set11")[:image_count]
    return [crop_centre(image, size)[..., 0] for image in images]


def _project_blocks(image, matrix, side):
    """Project each block onto the row space of `matrix`."""
    blocks = image.reshape(-1, side, image.shape[1] // side, side).swapaxes(1, 2)
    projected = blocks.reshape(-1, side**2) @ matrix.T.astype(float) @ np.linalg.pinv(matrix).T
    return projected.reshape(blocks.shape).swapaxes(1, 2).reshape(image.shape)
