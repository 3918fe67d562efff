"""Every array argument of the public API, in any size, memory layout, dtype and unit."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import trapfold
from trapfold.core.arrays import cast_to_dtype, to_numpy

FLOAT, COMPLEX, INTEGER = ["f8", "f4", "f2"], ["c16", "c8"], [k + n for k in "iu" for n in "1248"]
REAL, WIDE_FLOAT = [*FLOAT, *INTEGER, "?"], FLOAT[:2]
NUMPY = {
    "plain": np.copy,
    "read-only": lambda a: np.broadcast_to(a.copy(), a.shape),
    "strided": lambda a: np.stack([a, a], -1)[..., 0],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "Fortran": lambda a: a.copy("F"),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
}
TORCH = {
    "tensor": torch.tensor,
    "strided tensor": lambda a: torch.from_numpy(a.repeat(2, 0).copy("F"))[::2],
}
WITH_GRADIENT = {"tracked tensor": lambda a: torch.tensor(a, requires_grad=a.dtype.kind in "fc")}
DATA, TENSOR = NUMPY | TORCH, TORCH | WITH_GRADIENT

# What multiplies an array's random values, by their index.
PATTERNS = {
    "full": lambda i: 1,
    "holes": lambda i: i.sum(0) % 2,
    "triangle": lambda i: (i[0] == i[1]) + (i[0] > i[1]) / 20,
    "peak": lambda i: 1 / (1 + sum(abs(n - (n.max() + 1) // 2) for n in i[-2:])),
}
Array = namedtuple(
    "Array", "shape dtypes pattern layouts", defaults=(REAL, "full", DATA | WITH_GRADIENT)
)
Case = namedtuple("Case", "call arrays shape dtype powers examples", defaults=({(0,): 1}, 8))
"""Shapes are in terms of drawn sizes h, w and c. `dtype` gives the result's from the first array's.
`powers` says which arrays to scale together, and by which power of the factor the result grows."""


def preserve_dtype(integer_result_dtype=None):
    return lambda dtype: dtype if dtype.kind in "fc" else np.dtype(integer_result_dtype or dtype)


def promote_dtype(dtype):
    return np.promote_types(dtype, "f4")


def choose_floating_dtype(dtype):
    return promote_dtype(dtype) if dtype.kind in "fc" else np.dtype("f4")


def choose_sigma(x):
    """Return a parameter value in the data's unit."""
    return np.ptp(to_numpy(x).astype(float)) / 20


def apply_normal_operator(operator, x):
    return operator.adjoint(operator.forward(x))


def fit_estimator(constructor, X, *y, **options):
    return constructor(max_iter=2, random_state=0, **options).fit(X, *y).partial_fit(X, *y)


def encode_and_decode(X):
    model = fit_estimator(
        trapfold.DeepDictionaryLearning, X, alpha=choose_sigma(X), transform_steps=5
    )
    return model.transform(X) + model.inverse_transform(X)  # The codes are as wide as X.


def build_penalty_case(constructor, *arrays, dtypes=WIDE_FLOAT + COMPLEX, scaled=(0, 1)):
    """Test a proximal map on a batch and a step for each sample."""
    arrays = Array("h, 4", dtypes, "full", TENSOR), Array("h, 1", ["f4"], "full", TENSOR), *arrays
    return Case(
        lambda v, step, *rest: constructor(*rest)(v, step),
        arrays,
        "h, 4",
        preserve_dtype(),
        {scaled: 1},
    )


IMAGE, GREY, KERNEL = Array("h, w, c"), Array("h, w"), Array("2, 3")
PHI, BATCH = (
    Array("6, 16", REAL, "triangle"),
    Array("c, 8, 16", FLOAT + INTEGER + COMPLEX, "full", TENSOR),
)
B, A = Array("c, h + w", REAL + COMPLEX), Array("h + w, w", REAL, "triangle")
KSPACE, MAPS = Array("c, h + 7, w + 7", COMPLEX, "peak"), Array("c, h + 7, w + 7", COMPLEX + FLOAT)
TABLE, LABELS = Array("h + 3, w", layouts=DATA), Array("h + 3,", REAL, "holes", DATA)
LINEAR_IN_FIRST, INVERSE_IN_SECOND, SLOW_EXAMPLE_COUNT = {(0,): 1, (1,): 0}, {(0,): 1, (1,): -1}, 2
CASES = {
    "denoise": Case(trapfold.denoise, [IMAGE], IMAGE.shape, preserve_dtype()),
    "estimate_noise": Case(
        lambda x: np.array(trapfold.estimate_noise(x).sigma),
        [Array("h + 15, w + 15, c")],
        "()",
        lambda _: float,
    ),
    "inpaint": Case(
        trapfold.inpaint,
        [IMAGE, Array("h, w", REAL, "holes")],
        IMAGE.shape,
        preserve_dtype(),
        LINEAR_IN_FIRST,
    ),
    "deblur": Case(
        lambda x, kernel: trapfold.deblur(x, kernel, choose_sigma(x)),
        [GREY, KERNEL],
        "h, w",
        preserve_dtype(),
        LINEAR_IN_FIRST,
        SLOW_EXAMPLE_COUNT,
    ),
    "upscale": Case(
        lambda x: trapfold.upscale(x, 2, choose_sigma(x)),
        [GREY],
        "2 * h, 2 * w",
        preserve_dtype(),
        examples=SLOW_EXAMPLE_COUNT,
    ),
    "restore": Case(
        lambda b, A: trapfold.restore(b, A, shape=(4, 4)),
        [Array("6,"), PHI],
        "4, 4",
        preserve_dtype("f8"),
        INVERSE_IN_SECOND,
        SLOW_EXAMPLE_COUNT,
    ),
    "sense": Case(
        lambda x, phi: trapfold.sense(x, matrix=phi).values,
        [IMAGE, PHI],
        "c, ((h + 3) // 4) * ((w + 3) // 4), 6",
        promote_dtype,
        {(0,): 1, (1,): 1},
    ),
    "recover": Case(
        lambda x: trapfold.recover(trapfold.sense(x, 0.3)), [IMAGE], IMAGE.shape, preserve_dtype()
    ),
    "recover speech": Case(
        lambda x: trapfold.recover(trapfold.sense(x, 0.3, sample_rate=8000)),
        [Array("99 * h,")],
        "99 * h,",
        preserve_dtype(),
    ),
    "Measurements": Case(
        lambda values, phi: trapfold.recover(trapfold.Measurements(values, (4, 7), phi)),
        [Array("2, 6", FLOAT + INTEGER), PHI],
        "4, 7",
        promote_dtype,
        INVERSE_IN_SECOND,
        SLOW_EXAMPLE_COUNT,
    ),
    "reconstruct_mri": Case(
        trapfold.reconstruct_mri,
        [KSPACE, Array("h + 7, w + 7", REAL, "holes"), MAPS],
        "h + 7, w + 7",
        preserve_dtype(),
        LINEAR_IN_FIRST,
    ),
    "estimated maps": Case(
        lambda kspace: trapfold.reconstruct_mri(kspace[None])[0],
        [KSPACE],
        "h + 7, w + 7",
        preserve_dtype(),
        examples=SLOW_EXAMPLE_COUNT,
    ),
    "solve": Case(
        lambda b, A: trapfold.solve(A, b, trapfold.L1(0), trapfold.SquaredL2()).x,
        [B, A],
        "c, w",
        preserve_dtype("f8"),
        INVERSE_IN_SECOND,
    ),
    "UnfoldedLADMM": Case(
        lambda b, A: trapfold.UnfoldedLADMM(A, layers=2)(b).x, [B, A], "c, w", preserve_dtype("f4")
    ),
    "fit": Case(
        lambda b, A, *x: trapfold.UnfoldedLADMM(A, layers=2).fit(b, *x, steps=2, rate=1e-3)(b).x,
        [B, A, Array("c, w"), Array(B.shape)],
        "c, w",
        preserve_dtype("f4"),
        {(0, 2, 3): 1},
        SLOW_EXAMPLE_COUNT,
    ),
    "Blur": Case(
        lambda x, kernel: apply_normal_operator(trapfold.Blur(kernel), x),
        [BATCH, KERNEL],
        BATCH.shape,
        choose_floating_dtype,
        {(0,): 1, (1,): 2},
    ),
    "Downsample": Case(
        lambda x: apply_normal_operator(trapfold.Downsample(2), x),
        [BATCH],
        BATCH.shape,
        choose_floating_dtype,
    ),
    "Hadamard": Case(
        lambda x, rows: apply_normal_operator(trapfold.Hadamard((8, 16), rows), x),
        [BATCH, Array("w,", INTEGER)],
        BATCH.shape,
        choose_floating_dtype,
    ),
    "Hadamard adjoint": Case(
        lambda y: trapfold.Hadamard((2, 2), [1, 1, 1, 1]).adjoint(y),
        [BATCH._replace(shape="c, 4")],
        "c, 2, 2",
        choose_floating_dtype,
    ),
    "L1": build_penalty_case(trapfold.L1),
    "Garrote": build_penalty_case(trapfold.Garrote),
    "SquaredL2": build_penalty_case(trapfold.SquaredL2, scaled=(0,)),
    # Only its l1 limit is homogeneous in (v, step), and only its l2 limit in v.
    "ElasticNet l1": build_penalty_case(lambda: trapfold.ElasticNet(l1_ratio=1)),
    "ElasticNet l2": build_penalty_case(lambda: trapfold.ElasticNet(l1_ratio=0), scaled=(0,)),
    "GroupL1": build_penalty_case(
        lambda groups: trapfold.GroupL1(1, groups), Array("4,", REAL, "holes")
    ),
    "NonNegative": build_penalty_case(
        trapfold.NonNegative, Array("4,"), dtypes=WIDE_FLOAT, scaled=(0, 2)
    ),
    "Box": build_penalty_case(
        lambda high: trapfold.Box(0, high), Array("4,"), dtypes=WIDE_FLOAT, scaled=(0, 2)
    ),
    "Learning": Case(encode_and_decode, [TABLE], TABLE.shape, promote_dtype),
    "Regressor": Case(
        lambda X, y: fit_estimator(trapfold.DeepDictionaryRegressor, X, y).predict(X),
        [TABLE, LABELS],
        LABELS.shape,
        promote_dtype,
        {(0,): 0, (1,): 1},
    ),
    "Classifier": Case(
        lambda X, y: fit_estimator(trapfold.DeepDictionaryClassifier, X, y).predict_proba(X)[:, 0],
        [TABLE, LABELS],
        LABELS.shape,
        promote_dtype,
        {(0,): 0},
    ),
}
OFFSET_EQUIVARIANT = {"denoise", "inpaint", "deblur", "upscale", "recover"}
NUMPY_ONLY = {"estimate_noise", "Learning", "Regressor", "Classifier"}
SIZES = st.builds(dict, h=st.integers(1, 9), w=st.integers(1, 9), c=st.integers(1, 4))


def build_array(array, sizes, dtype):
    """Integers below 100, which every type but bool holds exactly."""
    shape = eval(array.shape, {}, sizes)
    real, imaginary = np.random.default_rng(shape).integers(20, 100, (2, *shape))
    values = real + 1j * imaginary if dtype in COMPLEX else real
    return np.round(values * PATTERNS[array.pattern](np.indices(shape))).astype(dtype)


def run_case(name, sizes, values, layout_index=0):
    """Call the case with the arrays in one layout, and check its general contract."""
    case = CASES[name]
    layouts = [list(array.layouts.values()) for array in case.arrays]
    arrays = [each[layout_index % len(each)](v) for each, v in zip(layouts, values, strict=True)]
    result = case.call(*arrays)
    assert torch.is_tensor(result) == (torch.is_tensor(arrays[0]) and name not in NUMPY_ONLY)
    result = to_numpy(result)
    assert result.shape == eval(case.shape, {}, sizes)
    assert result.dtype.newbyteorder("=") == case.dtype(values[0].dtype)
    for array, before in zip(map(to_numpy, arrays), values, strict=True):
        assert np.array_equal(array, before)
        assert not np.shares_memory(array, result)
    return result


def assert_close(actual, expected):
    """Within 1% of the peak, as networks may run in bfloat16, and within rounding to integers."""
    step = actual.dtype.kind in "biu"
    expected = cast_to_dtype(expected, actual.dtype) * 1.0 if step else expected
    assert abs(actual - expected).max() <= abs(expected).max() / 100 + step


@pytest.mark.parametrize("name", CASES)
def test_result_is_independent_of_memory_layout(name):
    sizes, arrays = {"h": 5, "w": 6, "c": 3}, CASES[name].arrays
    values = [build_array(array, sizes, array.dtypes[0]) for array in arrays]
    expected = run_case(name, sizes, values)
    for layout_index in range(1, max(len(array.layouts) for array in arrays)):
        assert_close(run_case(name, sizes, values, layout_index), expected)


@pytest.mark.parametrize("name", CASES)
def test_result_is_equivariant_to_scale_in_any_dtype(name):
    case = CASES[name]

    @settings(max_examples=case.examples)
    @given(SIZES, st.integers(0, 8), st.integers(-7, 7), st.sampled_from([0, -1e4]), st.data())
    def check_example(sizes, layout_index, exponent, offset, data):
        values = [build_array(a, sizes, data.draw(st.sampled_from(a.dtypes))) for a in case.arrays]
        pairs = zip(values, (array.dtypes[0] for array in case.arrays), strict=True)
        exact = [v.astype(complex if v.dtype.kind == "c" else d) for v, d in pairs]
        expected = run_case(name, sizes, exact)
        assert_close(run_case(name, sizes, values, layout_index), expected)

        scaled, power = data.draw(st.sampled_from(list(case.powers.items())))
        factor, offset = 10.0**exponent, offset * (name in OFFSET_EQUIVARIANT and scaled == (0,))
        transformed = [(v + offset) * factor if n in scaled else v for n, v in enumerate(exact)]
        assert_close(run_case(name, sizes, transformed) / factor**power - offset, expected)

    check_example()


@given(st.sampled_from(list(DATA)), st.sampled_from(INTEGER[:4]), st.integers(20, 127))
def test_mri_mask_accepts_array_as_shape(layout, dtype, side):
    shape = DATA[layout](np.array([side, 100], dtype))
    assert np.array_equal(trapfold.mri_mask(shape), trapfold.mri_mask((side, 100)))


@given(SIZES, st.sampled_from(list(TENSOR)), st.sampled_from(WIDE_FLOAT), st.integers(-7, 7))
def test_dot_test_uses_only_shape_and_dtype(sizes, layout, dtype, exponent):
    like, blur = (
        build_array(BATCH, sizes, dtype),
        trapfold.Blur(build_array(KERNEL, sizes, "f8") * 10.0**exponent),
    )
    mismatch = trapfold.dot_test(blur, TENSOR[layout](like))
    assert mismatch == trapfold.dot_test(blur, torch.tensor(0 * like)) < 100 * np.finfo(dtype).eps


@pytest.mark.parametrize("like", [np.zeros((1, 8, 8)), torch.zeros(1, 8, 8).long()])
def test_dot_test_rejects_non_floating_input(like):
    with pytest.raises(ValueError, match="floating or complex"):
        trapfold.dot_test(trapfold.Downsample(2), like)
