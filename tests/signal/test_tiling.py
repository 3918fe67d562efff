from functools import partial

import torch
from hypothesis import given
from hypothesis import strategies as st

from trapfold.signal import tiling
from trapfold.signal.filters import blur_binomial
from trapfold.signal.tiling import run_tiled

CPU = torch.device("cpu")


@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from([24, 50, 512]))
def test_tiles_reproduce_local_filter_exactly(height, width, tile_size):
    torch.manual_seed(0)
    image, gain = torch.rand(1, 2, height, width), torch.rand(1, 1, height, width)

    def filter_tile(image, gain):
        assert image.shape[2] % 8 == image.shape[3] % 8 == 0
        return blur_binomial(image * gain)

    tiled = run_tiled(filter_tile, [image, gain], stride=8, device=CPU, tile_size=tile_size)
    assert torch.equal(tiled[..., :-1, :-1], blur_binomial(image * gain)[..., :-1, :-1])


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 12))
def test_compute_mask_gives_full_result_at_its_pixels(height, width, pixel_count):
    torch.manual_seed(pixel_count)
    image = torch.rand(1, 1, height, width)
    mask = torch.zeros(height * width, dtype=torch.bool)
    mask[torch.randint(len(mask), (pixel_count,))] = True
    mask = mask.view_as(image)
    run = partial(run_tiled, blur_binomial, [image], stride=8, device=CPU, tile_size=200)
    assert torch.equal(run(compute_mask=mask)[mask], run()[mask])


def test_sparse_compute_mask_computes_only_its_surroundings():
    mask = torch.zeros(1, 1, 500, 500, dtype=torch.bool)
    mask[..., [100, 400], [100, 300]] = True
    shapes = []
    run_tiled(
        lambda tile: shapes.append(tile.shape[2:]) or tile,
        [mask.float()],
        stride=8,
        device=CPU,
        compute_mask=mask,
    )
    assert shapes == [(72, 72), (72, 72)]


def test_halo_is_small_only_if_every_cell_is_sparse():
    mask = torch.zeros(1, 1, 600, 600, dtype=torch.bool)
    mask[..., ::3, ::3] = True
    assert tiling.choose_halo_size(mask) == tiling.SPARSE_HALO_SIZE
    mask[..., 100:170, 100:170] = True
    assert tiling.choose_halo_size(mask) == tiling.HALO_SIZE
