"""Samples to log energy in bands: a fixed mel bank, SincNet and OrthSincNet."""

import torch
from torch import Tensor, nn

from simtl.audio.mel import mel_filters
from simtl.errors import SimtlError
from simtl.probe.nets.settings import NetSettings

FLOOR = 1e-8  # the power of silence. White noise has its variance as its power in every band.
NARROWEST_KILOHERTZ = 0.001


class FrontEnd(nn.Module):
    def __init__(self, settings: NetSettings) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, waves: Tensor) -> Tensor:
        """(batch, samples) -> (batch, steps, filters). No frame reaches outside the samples."""
        power = self.power(waves.unfold(1, self.settings.kernel, self.settings.hop))
        if (pool := self.settings.pool) > 1:
            power = power[:, : power.shape[1] // pool * pool].unflatten(1, (-1, pool)).mean(2)
        return (power + FLOOR).log()

    def power(self, frames: Tensor) -> Tensor:
        """(batch, frames, kernel) -> (batch, frames, filters): each filter's squared envelope.

        A filter's output, read once a hop, swings with the sound's phase. Adding the square of
        its Hilbert pair's output takes the swing out.
        """
        kernels = self.kernels()
        pairs = torch.fft.irfft(-1j * torch.fft.rfft(kernels), kernels.shape[1])
        real, imaginary = (frames.contiguous() @ torch.cat([kernels, pairs]).T).chunk(2, dim=2)
        return (real * real + imaginary * imaginary) / 2

    def kernels(self) -> Tensor:
        """(filters, kernel): the impulse responses."""
        raise NotImplementedError

    def penalty(self) -> Tensor | float:
        """What training adds to the loss."""
        return 0.0


class Mel(FrontEnd):
    bank: Tensor
    taper: Tensor

    def __init__(self, settings: NetSettings) -> None:
        super().__init__(settings)
        bank, taper = mel_bank(settings, settings.kernel), torch.hann_window(settings.kernel)
        self.register_buffer("bank", bank / bank.sum(0), persistent=False)
        self.register_buffer("taper", taper / taper.norm(), persistent=False)

    def power(self, frames: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(frames * self.taper)
        return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag) @ self.bank

    def kernels(self) -> Tensor:
        """Those of linear phase whose power responses are the triangles."""
        length = self.settings.kernel
        kernels: Tensor = torch.fft.irfft(self.bank.T.sqrt(), length)
        return kernels.roll(length // 2, dims=1)


class Sinc(FrontEnd):
    """Band-pass filters that learn only their two cut-offs."""

    def __init__(self, settings: NetSettings) -> None:
        super().__init__(settings)
        # In kilohertz, so that a rate which suits the back end moves them by a few hertz.
        inside = (mel_bank(settings, settings.sample_rate) > 0).float()  # a row for each hertz
        self.low = nn.Parameter((inside.argmax(0) - 1) / 1000)
        self.band = nn.Parameter((inside.sum(0) + 1) / 1000)

    def cutoffs(self) -> Tensor:
        """(2, filters), in hertz: ordered, and between zero and half the sample rate."""
        top = self.settings.sample_rate / 2000
        low = self.low.abs().clamp(max=top - NARROWEST_KILOHERTZ)
        high = (low + self.band.abs().clamp(min=NARROWEST_KILOHERTZ)).clamp(max=top)
        return 1000 * torch.stack([low, high])

    def kernels(self) -> Tensor:
        length, device = self.settings.kernel, self.low.device
        time = torch.arange(length, device=device) - (length - 1) / 2
        edges = 2 * self.cutoffs()[:, :, None] / self.settings.sample_rate
        below_low, below_high = edges * torch.sinc(edges * time)
        taper = torch.hamming_window(length, periodic=False, device=device)
        return nn.functional.normalize((below_high - below_low) * taper, dim=1)


class OrthSinc(FrontEnd):
    """Filters that start as SincNet's and learn every tap, held apart by a penalty."""

    def __init__(self, settings: NetSettings) -> None:
        super().__init__(settings)
        self.taps = nn.Parameter(Sinc(settings).kernels().detach())

    def kernels(self) -> Tensor:
        return self.taps

    def penalty(self) -> Tensor:
        return self.settings.penalty * orthogonality_penalty(self.taps, self.settings.hop)


def mel_bank(settings: NetSettings, fft: int) -> Tensor:
    """(fft // 2 + 1, filters): triangles from zero to half the sample rate."""
    rate = settings.sample_rate
    bank = mel_filters(rate, fft, settings.filters, 0, rate / 2)
    if not bank.any(0).all():
        raise SimtlError(
            f"a kernel of {settings.kernel} samples cannot tell {settings.filters} mel bands "
            f"apart at {rate} Hz: give fewer filters or a longer kernel"
        )
    return bank


def build_front_end(settings: NetSettings) -> FrontEnd:
    return {"mel": Mel, "sinc": Sinc, "orthsinc": OrthSinc}[settings.front_end](settings)


def self_convolution(kernels: Tensor, hop: int) -> Tensor:
    """(filters, kernel) -> (shifts, filters, filters): inner products at 0, 1, 2... hops apart.

    The negative shifts are the transposes of these, and are left out.
    """
    length = kernels.shape[1]
    shifts = range(0, length, hop)
    return torch.stack([kernels[:, shift:] @ kernels[:, : length - shift].T for shift in shifts])


def orthogonality_penalty(kernels: Tensor, hop: int) -> Tensor:
    """The squared distance of the whole self-convolution from a centred identity (Wang, 2020)."""
    products = self_convolution(kernels, hop)
    identity = torch.eye(len(kernels), device=kernels.device)
    return (products[0] - identity).square().sum() + 2 * products[1:].square().sum()
