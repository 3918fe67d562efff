"""Quality and speed of `reconstruct_mri`, Cartesian and non-Cartesian, beside SigPy."""

import time
from functools import partial
from unittest.mock import patch

import numpy as np
import torch

import trapfold
from benchmarks.baselines import peers
from benchmarks.baselines.reference_network import run_reference_network
from benchmarks.harness.images import compute_mean_psnr, create_generator, read_image_set
from benchmarks.harness.results import Table
from benchmarks.harness.timing import measure_median_times, time_call
from trapfold.signal.fourier import compute_centred_ifft
from trapfold.signal.metrics import compute_psnr
from trapfold.tasks.mri.simulation import simulate_coil_maps, simulate_phase

CARTESIAN_WEIGHTS = 3e-4, 1e-3, 2e-3, 4e-3, 8e-3, 2e-2
TRAJECTORY_WEIGHTS = 3e-4, 1e-3, 3e-3, 1e-2
NOISE_LEVEL = 0.01  # Of simulated scans, relative to the image's peak.
# By the sampled percentage: the accelerated trapezoid network, and HiTDUN.
PUBLISHED_PSNRS = {
    10: (None, 35.71),
    20: (38.78, 39.27),
    30: (40.84, 41.37),
    40: (42.60, None),
    50: (44.28, None),
}
SCAN_DESCRIPTION = "One fully sampled 8-coil brain slice of 230×180, `mri/multicoil`."


def tabulate_radial_masks(data, image_count=None):
    images = read_image_set(data / "mri/brain_test")[:image_count]
    rows = []
    for mask in read_image_set(data / "mri/masks"):
        centred_mask = np.fft.fftshift(mask[..., 0])
        estimates = [
            trapfold.reconstruct_mri(_compute_fft(image[..., 0]), centred_mask, real=True)[
                ..., None
            ]
            for image in images
        ]
        percentage = round(10 * (mask > 0).mean()) * 10
        unfolded_psnr, record_psnr = PUBLISHED_PSNRS[percentage]
        rows.append(
            {
                "Sampled": f"{percentage}%",
                "trapfold": compute_mean_psnr(images, estimates),
                "Unfolded LADMM (published)": unfolded_psnr,
                "HiTDUN (published)": record_psnr,
            }
        )
    return Table(
        title="MRI, one coil, radial masks: PSNR in dB",
        data=f"{len(images)} slices of `mri/brain_test`, with the published masks.",
        protocol="`real=True`; PSNR in 8 bits. These masks were among the model's training masks.",
        peer="Published networks, each trained for one mask, on slices like the test set's.",
        rows=rows,
    )


def tabulate_cartesian(data, weights=CARTESIAN_WEIGHTS):
    kspace, maps, reference = _read_scan(data)
    rows = []
    for full_kspace, coil_maps, pattern, acceleration in [
        (kspace, maps, "lines", 3),
        (kspace, maps, "equispaced", 4),
        (kspace, maps, "poisson", 8),
        (_compute_fft(reference)[None], np.ones_like(maps[:1]), "lines", 3),
    ]:
        samples = full_kspace * trapfold.mri_mask(reference.shape, pattern, acceleration)
        score = partial(_score_magnitude, reference)
        support = coil_maps.any(0)
        rows.append(
            {
                "Coils": len(samples),
                "Mask": f"`{pattern}`, {acceleration}×",
                "trapfold": score(trapfold.reconstruct_mri(samples, maps=coil_maps)),
                "Own maps": score(support * trapfold.reconstruct_mri(samples)),
                "Own maps, echo shifted by 8": score(
                    support * trapfold.reconstruct_mri(np.roll(samples, 8, axis=1))
                ),
                "SigPy": max(
                    score(peers.reconstruct_l1_wavelet(samples, coil_maps, weight))
                    for weight in weights
                ),
            }
        )
    return Table(
        title="MRI, Cartesian scanner data: PSNR in dB",
        data=f"{SCAN_DESCRIPTION} One coil means its combined complex image.",
        protocol="Magnitudes against the full scan, combined with SigPy's ESPIRiT maps of the full "
        "scan. Both methods get those maps, except under Own maps, which is "
        "scored on their support.",
        peer=f"SigPy's `L1WaveletRecon`, at the best of {len(weights)} weights for each row.",
        rows=rows,
    )


def tabulate_trajectories(data, weights=TRAJECTORY_WEIGHTS):
    kspace, maps, reference = _read_scan(data)
    scans = {"Scanner": (compute_centred_ifft(kspace), maps, reference, 0)}
    for index in (9, 39):
        image, maps = _simulate_scan(read_image_set(data / "mri/brain_test")[index], 8, index)
        scans[f"Slice {index + 1}"] = maps * image, maps, image, NOISE_LEVEL
    cases = [(name, "40 spokes", _build_radial) for name in scans]
    rows = [
        {"Scan": name, "Trajectory": label} | _compare_on_trajectory(*scans[name], build, weights)
        for name, label, build in [*cases, ("Scanner", "8 spiral arms", _build_spiral)]
    ]
    return Table(
        title="MRI, non-Cartesian, 8 coils: PSNR in dB and CPU seconds",
        data=f"{SCAN_DESCRIPTION} It is resampled onto each trajectory. Two slices of "
        f"`mri/brain_test`, 256², get simulated phase, coils, and noise "
        f"at {NOISE_LEVEL:.0%} of the peak.",
        protocol="Magnitudes. Both methods get the same maps, except under Own maps, which is "
        "scored on their support. The speed ratio is against the faster SigPy variant.",
        peer=f"SigPy's `L1WaveletRecon` with 100 iterations, at the best of {len(weights)} weights "
        "for each row: as it is, and weighted by Pipe and Menon's density compensation.",
        rows=rows,
        formats={"Speed ratio": ".1f"},
    )


def tabulate_coil_compression(data, repeat_count=3):
    kspace, maps, reference = _read_scan(data)
    image, simulated_maps = _simulate_scan(abs(reference)[..., None], 32, 0)
    simulated_kspace = _add_noise(_compute_fft(simulated_maps * image), NOISE_LEVEL)
    rows = []
    for full_kspace, coil_maps, expected in (
        (kspace, maps, reference),
        (simulated_kspace, simulated_maps, image),
    ):
        for pattern, acceleration in ("lines", 3), ("poisson", 8):
            mask = trapfold.mri_mask(expected.shape, pattern, acceleration)
            reconstruct = partial(trapfold.reconstruct_mri, full_kspace, mask, coil_maps)
            uncompressed = patch("trapfold.tasks.mri.network.compress_coils", lambda x: x)(
                reconstruct
            )
            seconds, uncompressed_seconds, reference_seconds = measure_median_times(
                reconstruct,
                uncompressed,
                partial(run_reference_network, abs(expected)[..., None]),
                repeat_count=repeat_count,
                clock=time.process_time,
            )
            rows.append(
                {
                    "Coils": len(coil_maps),
                    "Mask": f"`{pattern}`, {acceleration}×",
                    "PSNR": _score_magnitude(expected, reconstruct()),
                    "PSNR, uncompressed": _score_magnitude(expected, uncompressed()),
                    "Seconds": seconds,
                    "Seconds, uncompressed": uncompressed_seconds,
                    "Reference / ours": reference_seconds / seconds,
                }
            )
    return Table(
        title="MRI, coil compression: PSNR in dB and CPU seconds",
        data=f"{SCAN_DESCRIPTION} For 32 coils, its image with simulated phase, coils and noise.",
        protocol=f"Given maps. Median of {repeat_count} interleaved runs.",
        peer="The reference network of [the speed benchmark](#speed), on one image of the same "
        "size. A ratio above 1 means that trapfold is faster.",
        rows=rows,
    )


def _compare_on_trajectory(coil_images, maps, reference, noise_level, build_trajectory, weights):
    import sigpy.mri

    shape = reference.shape
    trajectory = build_trajectory(max(shape)) * shape
    samples = trapfold.NUFFT(shape, trajectory).forward(torch.from_numpy(coil_images)).numpy()
    samples = _add_noise(samples, noise_level)
    score = partial(_score_magnitude, reference)
    reconstruct = partial(trapfold.reconstruct_mri, samples, trajectory=trajectory, shape=shape)
    row = {"Own maps": score(maps.any(0) * reconstruct())}
    result, seconds = time_call(partial(reconstruct, maps=maps), time.process_time)

    def run_sigpy(weight, sample_weights):
        return sigpy.mri.app.L1WaveletRecon(
            samples,
            maps,
            weight * abs(reference).max(),
            sample_weights,
            trajectory,
            show_pbar=False,
        ).run()

    density_weights = sigpy.mri.pipe_menon_dcf(trajectory, shape, show_pbar=False)
    density_weights = (density_weights / density_weights.max()).astype(np.float32)
    peer_seconds = []
    for column, sample_weights in ("SigPy", None), ("SigPy, compensated", density_weights):
        runs = [
            time_call(partial(run_sigpy, w, sample_weights), time.process_time) for w in weights
        ]
        row[column] = max(score(image) for image, _ in runs)
        peer_seconds += [duration for _, duration in runs]
    return {
        "trapfold": score(result),
        **row,
        "Seconds": seconds,
        "Speed ratio": min(peer_seconds) / seconds,
    }


def _build_radial(size):
    """Return 40 spokes with twofold readout oversampling, in cycles per pixel."""
    points = np.outer(np.exp(1j * np.pi * np.arange(40) / 40), np.arange(-size, size) / (2 * size))
    return np.stack([points.real, points.imag], -1)


def _build_spiral(size):
    """Return 8 arms of a variable-density spiral, in cycles per pixel."""
    progress = np.linspace(0, 1, 10 * size, endpoint=False)
    points = progress**2 / 2 * np.exp(2j * np.pi * (6 * progress + np.arange(8)[:, None] / 8))
    return np.stack([points.real, points.imag], -1)


def _read_scan(data):
    """Return the fully sampled k-space, SigPy's maps, and the combined image."""
    kspace = np.load(data / "mri/multicoil/brain_8coil_full.npz")["kspace"]
    maps = peers.estimate_espirit_maps(kspace)
    return kspace, maps, (maps.conj() * compute_centred_ifft(kspace)).sum(0)


def _simulate_scan(image, coil_count, seed):
    """Return a complex image with a peak of 1, and coil maps."""
    rng = create_generator(seed)
    magnitude = torch.from_numpy(image[..., 0] / image.max()).float()[None]
    maps = simulate_coil_maps(image.shape[:2], coil_count, rng, magnitude.device)
    return (magnitude * simulate_phase(magnitude, rng))[0].numpy(), maps.numpy()


def _add_noise(samples, noise_level):
    noise = create_generator(0).normal(0, noise_level / 2**0.5, (*samples.shape, 2)) @ [1, 1j]
    return (samples + noise).astype(np.complex64)


def _compute_fft(image):
    return compute_centred_ifft(np.conj(image).astype(np.complex64)).conj()


def _score_magnitude(reference, estimate):
    return compute_psnr(abs(reference), abs(estimate))
