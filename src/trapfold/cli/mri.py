"""`trapfold mri`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from trapfold.cli.common import Device, Force, ModelFile, Output


def run_mri(
    inputs: Annotated[list[Path], Argument(help="K-space files or directories.")],
    output: Output,
    mask: Annotated[
        Path | None,
        Option(help="Sampling mask: non-zero = sampled.", show_default="where k-space is not zero"),
    ] = None,
    maps: Annotated[Path | None, Option(help="Coil maps.", show_default="by ESPIRiT")] = None,
    trajectory: Annotated[
        Path | None,
        Option(
            help="Non-Cartesian coordinates, in cycles per field of view.",
            show_default="from the k-space file",
        ),
    ] = None,
    shape: Annotated[
        tuple[int, int] | None,
        Option(help="Image height and width for a trajectory.", show_default="its extent"),
    ] = None,
    stack_axis: Annotated[
        Literal["coils", "slices"] | None,
        Option(
            help="What the third axis of a plain array holds.",
            show_default="coils, checked against the data",
        ),
    ] = None,
    real: Annotated[bool, Option("--real", help="The image is known to be real.")] = False,
    model: ModelFile = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Reconstruct undersampled Cartesian or non-Cartesian k-space. Not for diagnosis."""
    from trapfold.cli import batch
    from trapfold.core.errors import InputError
    from trapfold.io import mri as mri_io
    from trapfold.io.paths import check_output_paths, get_suffix, prefix_errors_with_path

    coordinates = mri_io.read_trajectory(trajectory) if trajectory else None
    coil_maps = mri_io.read_coil_maps(maps) if maps else None
    excluded_paths = [mask, maps, trajectory]
    jobs = batch.plan_jobs(inputs, output, force, excluded_paths, mri_io.SUFFIXES, lambda _: ".nii")
    bart_paths = [path for path in jobs if get_suffix(path, mri_io.OUTPUTS, "output") == ".cfl"]
    check_output_paths([path.with_suffix(".hdr") for path in bart_paths], force)

    from trapfold.tasks.base import resolve_model
    from trapfold.tasks.mri.api import reconstruct_mri
    from trapfold.tasks.mri.network import MRINetwork
    from trapfold.tasks.mri.validation import find_sampled_points

    network = resolve_model((MRINetwork,), model, device)

    def reconstruct_file(input_path: Path, output_path: Path) -> str:
        scan = mri_io.read_acquisition(input_path, coordinates)
        scan_mask = mri_io.read_mask(mask, scan) if mask else scan.mask
        scan_maps = scan.maps if coil_maps is None else scan.apply_coil_whitening(coil_maps, 2)
        kspace = scan.kspace
        if not scan.has_known_axes and stack_axis == "slices":
            kspace = kspace.swapaxes(0, 1)
        is_ambiguous = not (scan.has_known_axes or stack_axis) and scan_maps is None
        with prefix_errors_with_path(input_path):
            if shape and scan.shape not in (None, shape):
                raise InputError(f"--shape must be the header's {scan.shape}, got {shape}")
            images = reconstruct_mri(
                kspace[0] if is_ambiguous else kspace,
                scan_mask,
                scan_maps,
                real,
                trajectory=scan.trajectory,
                shape=shape or scan.shape,
                model=network,
            )
        images = images.reshape(-1, *images.shape[-2:])
        mri_io.write_images(output_path, scan.convert_to_output_grid(images), scan)
        if scan.trajectory is None:
            sampling = f"{find_sampled_points(kspace, scan_mask).mean():.1%} sampled"
        else:
            sampling = f"{kspace[0, 0].size:,} samples each"
        return f"{' × '.join(map(str, images.shape))} from {kspace.shape[1]} coil(s), {sampling}"

    batch.run_jobs(jobs, reconstruct_file)
