"""The adjoint of every operator, and the test that checks it."""

import numpy as np
import pytest
import torch

from trapfold import NUFFT, Blur, Downsample, Hadamard, InputError, Radon, dot_test
from trapfold.operators.base import Chain, Diagonal, FunctionOperator, Matrix

KERNEL = np.random.default_rng(0).normal(size=(3, 4))
ANGLES = [0, 17.5, 90, 133, 200]
# For each operator: a function that builds it from a sampler of tensors, and its input shape.
OPERATORS = {
    "matrix": (lambda sample: Matrix(sample(9, 7)), (7,)),
    "diagonal": (lambda sample: Diagonal(sample(7)), (7,)),
    "mask": (lambda sample: Diagonal(sample(7).real > 0), (7,)),
    "chain": (lambda sample: Chain(Matrix(sample(4, 7)), Diagonal(sample(7))), (7,)),
    "blur": (lambda sample: Blur(KERNEL), (8, 9)),
    "strided colour blur": (lambda sample: Blur(KERNEL, 2), (9, 10, 3)),
    "downsample": (lambda sample: Downsample(2), (12, 14)),
    "hadamard": (lambda sample: Hadamard((4, 8), [5, 0, 31, 5]), (4, 8, 3)),
    "nufft": (lambda sample: NUFFT((8, 6), KERNEL.reshape(2, 3, 2)), (8, 6)),
    "radon": (lambda sample: Radon((9, 8), ANGLES), (9, 8)),
    "off-centre radon": (lambda sample: Radon((8, 8), ANGLES, circle=False, center=4.3), (8, 8, 2)),
}


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.complex128])
def test_adjoint_passes_dot_test_and_matches_autograd(name, dtype):
    generator = torch.Generator().manual_seed(0)

    def sample_normal(*shape):
        return torch.randn(shape, dtype=dtype, generator=generator)

    build_operator, input_shape = OPERATORS[name]
    operator, x = build_operator(sample_normal), sample_normal(3, *input_shape).requires_grad_()
    if not dtype.is_complex:  # On real inputs, the adjoint of a complex map is the real part.
        operator = Chain(operator, FunctionOperator(lambda v: v, lambda v: v.real))
    assert dot_test(operator, x) < 100 * torch.finfo(dtype).eps
    output = operator.forward(x)
    y = sample_normal(*output.shape).to(output)
    torch.testing.assert_close(operator.adjoint(y), torch.autograd.grad(output, x, y)[0])


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_dot_test_is_independent_of_scale(scale):
    assert dot_test(Matrix(scale * torch.tensor(KERNEL).float()), torch.zeros(1, 4)) < 1e-5


@pytest.mark.parametrize("size", [8, 1_000_000])
@pytest.mark.parametrize(
    "operator",
    [
        FunctionOperator(lambda x: x.roll(1), lambda y: y.roll(1)),
        FunctionOperator(lambda x: x, lambda y: 1.1 * y),
        FunctionOperator(lambda x: 1j * x, lambda y: 1j * y),
        FunctionOperator(lambda x: x, lambda y: y * torch.nan),
    ],
)
def test_dot_test_rejects_wrong_adjoint(operator, size):
    with pytest.raises(InputError, match="adjoint does not match"):
        dot_test(operator, torch.zeros(1, size, dtype=torch.complex64))


def test_dot_test_reports_wrong_adjoint_shape():
    with pytest.raises(InputError, match=r"returns shape \(1, 3\)"):
        dot_test(FunctionOperator(lambda x: x[:, :3], lambda y: y), torch.zeros(1, 4))


def test_dot_test_accepts_real_to_complex_operator():
    fourier = FunctionOperator(
        lambda x: torch.fft.fft2(x, norm="ortho"), lambda y: torch.fft.ifft2(y, norm="ortho").real
    )
    assert dot_test(fourier, torch.zeros(1, 256, 256)) < 1e-5
