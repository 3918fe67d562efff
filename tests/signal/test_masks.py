import numpy as np
import pytest

from trapfold.signal import masks


@pytest.mark.parametrize("pattern", masks.PATTERNS)
def test_pattern_covers_fraction_and_depends_on_seed(pattern):
    first, repeated, other = (
        masks.parse_mask_pattern(f"{pattern}:20")((400, 500), np.random.default_rng(seed))
        for seed in (0, 0, 1)
    )
    assert (first.shape, first.dtype) == ((400, 500), bool)
    assert first.mean() == pytest.approx(0.2, abs=0.04)
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("description", ["pixels", "pixels:0.5", "pixels:100", "rain:10"])
def test_invalid_description_raises_error_with_value(description):
    with pytest.raises(ValueError, match=f"got damage={description!r}"):
        masks.parse_mask_pattern(description)((8, 8), np.random.default_rng(0))
