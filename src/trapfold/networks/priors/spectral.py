"""The speech prior: multi-scale stages that set gains on the short-time spectrum."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapfold.core.devices import enable_mixed_precision
from trapfold.networks.priors.base import LearnedPrior
from trapfold.networks.priors.multiscale import Stage
from trapfold.optim.schemes import Map

HOP_LENGTH = 256  # Half a window, and the number of bins below the highest.
POWER_FLOOR = 1e-5  # Of a bin's power, as a fraction of the mean power nearby.
GAINS = 0.2, 0.6


class SpectralPrior(LearnedPrior):
    """On (batch, 1, 1, time), with a condition of `HOP_LENGTH` values from low to high frequencies.

    Each call adds two filtered signals: its input, and the iteration's update since the previous
    call. The second moves the residual to the bins that contain speech. Stages get the power
    relative to nearby frames, so the map is equivariant to scale.
    """

    def __init__(self, call_count: int, widths: Sequence[int], blocks: Sequence[int]) -> None:
        super().__init__()
        self.frame_multiple = 2 ** len(widths)
        self.stages = nn.ModuleList(Stage(2, 3, widths, blocks) for _ in range(call_count))
        self.to(memory_format=torch.channels_last)

    def build_map(
        self, initial_estimate: Tensor, condition: Tensor, side_input: Tensor | None = None
    ) -> Map:
        assert side_input is not None
        length = initial_estimate.shape[-1]
        frame_count = (
            -(-(length + HOP_LENGTH) // (HOP_LENGTH * self.frame_multiple)) * self.frame_multiple
        )
        window = torch.hann_window(
            2 * HOP_LENGTH, dtype=initial_estimate.dtype, device=initial_estimate.device
        ).sqrt()

        def compute_stft(signals: Tensor) -> Tensor:
            """Return the real and imaginary parts, each as (batch, signals, time, HOP_LENGTH)."""
            padded = functional.pad(
                signals[:, :, 0], (HOP_LENGTH, frame_count * HOP_LENGTH - length)
            )
            bins = torch.fft.rfft(padded.unfold(-1, 2 * HOP_LENGTH, HOP_LENGTH) * window)[
                ..., :HOP_LENGTH
            ]
            return torch.view_as_real(bins).movedim(-1, 0).contiguous()

        def invert_stft(bins: Tensor) -> Tensor:
            frames = torch.fft.irfft(torch.complex(*bins), 2 * HOP_LENGTH) * window
            return (frames[:, 1:, :HOP_LENGTH] + frames[:, :-1, HOP_LENGTH:]).flatten(1)[
                :, None, None, :length
            ]

        power = compute_stft(initial_estimate.detach()).square().sum(0).mean(-1, keepdim=True)
        mean_power = functional.avg_pool2d(power, (9, 1), 1, (4, 0), count_include_pad=False)
        inverse_level = (mean_power + torch.finfo(mean_power.dtype).eps ** 2).rsqrt()
        noise = (HOP_LENGTH * (side_input * inverse_level).square() / POWER_FLOOR).log1p() / 4
        frequency = torch.linspace(
            -1, 1, HOP_LENGTH, dtype=initial_estimate.dtype, device=initial_estimate.device
        )
        context = torch.cat(torch.broadcast_tensors(condition, frequency, noise), 1)
        stages, previous = iter(self.stages), initial_estimate
        gains = initial_estimate.new_tensor(GAINS).view(2, 1, 1)
        previous_features: list[Tensor] = []

        def apply_prior(v: Tensor, step: Tensor) -> Tensor:
            nonlocal previous_features, previous
            bins = compute_stft(torch.cat([v, v - previous], 1))
            real, imaginary = bins * inverse_level
            powers = (real * real).addcmul(imaginary, imaginary) + POWER_FLOOR
            correlation = (real[:, :1] * real[:, 1:]).addcmul(imaginary[:, :1], imaginary[:, 1:])
            correlation = correlation * (powers[:, :1] * powers[:, 1:]).rsqrt()
            inputs = torch.cat([powers.log() / 3 + 2, correlation, context], 1)
            with enable_mixed_precision(v.device):
                filters, previous_features = next(stages)(inputs, previous_features)
            previous = v + invert_stft((bins * (gains * filters.contiguous())).sum(2))
            return previous

        return apply_prior
