"""AASIST (Jung et al., 2022): graph attention over a spectrogram's bands and moments."""

import torch
from torch import Tensor, nn

from simtl.probe.nets.settings import NetSettings

ENCODER_CHANNELS = (32, 32, 64, 64, 64, 64)
NODE_SIZE, JOINT_SIZE = 64, 32
TEMPERATURE, JOINT_TEMPERATURE = 2.0, 100.0
FEWEST_MOMENTS = 12  # made for raw samples, the encoder would pool a window's frames to nothing


class ResidualBlock(nn.Module):
    """RawNet2's pre-activation block, in two dimensions."""

    def __init__(self, in_width: int, out_width: int, pool: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.BatchNorm2d(in_width),
            nn.SELU(),
            nn.Conv2d(in_width, out_width, (2, 3), padding=(1, 1)),
            nn.BatchNorm2d(out_width),
            nn.SELU(),
            nn.Conv2d(out_width, out_width, (2, 3), padding=(0, 1)),
        )
        self.skip = (
            nn.Identity()
            if in_width == out_width
            else nn.Conv2d(in_width, out_width, (1, 3), 1, (0, 1))
        )
        self.pool = nn.Identity() if pool == 1 else nn.MaxPool2d((1, pool))

    def forward(self, maps: Tensor) -> Tensor:
        pooled: Tensor = self.pool(self.body(maps) + self.skip(maps))
        return pooled


class Attention(nn.Module):
    """Nodes gather from others. An edge's weight comes from the product of its two ends."""

    def __init__(
        self, in_width: int, out_width: int, temperature: float, edge_kinds: int = 1
    ) -> None:
        super().__init__()
        self.temperature = temperature
        self.edges = nn.Sequential(
            nn.Linear(in_width, out_width), nn.Tanh(), nn.Linear(out_width, edge_kinds, bias=False)
        )
        # `own` maps a node by itself. Stored probes have its weights under that name.
        self.gathered, self.own = nn.Linear(in_width, out_width), nn.Linear(in_width, out_width)

    def forward(self, nodes: Tensor, others: Tensor, kinds: Tensor | None = None) -> Tensor:
        """(batch, n, before), (batch, m, before), one-hot (n, m, kinds) -> (batch, n, after)."""
        scores = self.edges(nodes[:, :, None] * others[:, None])
        scores = (scores if kinds is None else scores * kinds).sum(3)
        weights = (scores / self.temperature).softmax(2)
        updated: Tensor = self.gathered(weights @ others) + self.own(nodes)
        return updated


class GraphLayer(nn.Module):
    def __init__(
        self, in_width: int, out_width: int, temperature: float, edge_kinds: int = 1
    ) -> None:
        super().__init__()
        self.drop = nn.Dropout(0.2)
        self.attention = Attention(in_width, out_width, temperature, edge_kinds)
        self.norm = nn.BatchNorm1d(out_width)

    def forward(self, nodes: Tensor, kinds: Tensor | None = None) -> Tensor:
        nodes = self.drop(nodes)
        nodes = self.attention(nodes, nodes, kinds)
        return nn.functional.selu(self.norm(nodes.flatten(0, 1))).view_as(nodes)


class GraphPool(nn.Module):
    """Keeps a share of the nodes: those with the highest learned score, scaled by it."""

    def __init__(self, size: int, share: float) -> None:
        super().__init__()
        self.share = share
        self.score = nn.Sequential(nn.Dropout(0.3), nn.Linear(size, 1), nn.Sigmoid())

    def forward(self, nodes: Tensor) -> Tensor:
        scores: Tensor = self.score(nodes)
        best = scores.topk(max(1, int(nodes.shape[1] * self.share)), dim=1).indices
        return (nodes * scores).take_along_dim(best, dim=1)


class JointLayer(nn.Module):
    """The heterogeneous stacking layer: bands and moments in one graph, and a node that listens."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.from_bands, self.from_moments = (
            nn.Linear(in_width, in_width),
            nn.Linear(in_width, in_width),
        )
        self.graph = GraphLayer(in_width, out_width, JOINT_TEMPERATURE, edge_kinds=3)
        self.stack = Attention(in_width, out_width, JOINT_TEMPERATURE)

    def forward(self, bands: Tensor, moments: Tensor, stack: Tensor) -> tuple[Tensor, ...]:
        nodes = torch.cat([self.from_bands(bands), self.from_moments(moments)], dim=1)
        is_moment = (torch.arange(nodes.shape[1], device=nodes.device) >= bands.shape[1]).long()
        kinds = nn.functional.one_hot(is_moment[:, None] + is_moment, 3)  # moments an edge joins
        updated = self.graph(nodes, kinds).split([bands.shape[1], moments.shape[1]], dim=1)
        return *updated, self.stack(stack, nodes)


class Branch(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stack = nn.Parameter(torch.randn(1, 1, NODE_SIZE))
        self.first = JointLayer(NODE_SIZE, JOINT_SIZE)
        self.band_pool, self.moment_pool = GraphPool(JOINT_SIZE, 0.5), GraphPool(JOINT_SIZE, 0.5)
        self.second = JointLayer(JOINT_SIZE, JOINT_SIZE)
        self.drop = nn.Dropout(0.2)

    def forward(self, bands: Tensor, moments: Tensor) -> list[Tensor]:
        bands, moments, stack = self.first(bands, moments, self.stack)
        graph = self.band_pool(bands), self.moment_pool(moments), stack
        return [self.drop(old + new) for old, new in zip(graph, self.second(*graph), strict=True)]


class Aasist(nn.Module):
    def __init__(self, settings: NetSettings, classes: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.MaxPool2d(3))
        channels, moments = 1, settings.steps // 3
        for published in ENCODER_CHANNELS:
            pool = 3 if moments // 3 >= FEWEST_MOMENTS else 1
            self.encoder.append(ResidualBlock(channels, settings.channels(published), pool))
            channels, moments = settings.channels(published), moments // pool
        self.band_places = nn.Parameter(torch.randn(settings.filters // 3, channels))
        self.bands, self.moments = (
            nn.Sequential(GraphLayer(channels, NODE_SIZE, TEMPERATURE), GraphPool(NODE_SIZE, share))
            for share in (0.5, 0.7)
        )
        self.branches = nn.ModuleList([Branch(), Branch()])
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(5 * JOINT_SIZE, classes))

    def forward(self, spectrograms: Tensor) -> Tensor:
        maps = self.encoder(spectrograms).abs()  # (batch, channels, bands, moments)
        bands = self.bands(maps.amax(3).mT + self.band_places)
        moments = self.moments(maps.amax(2).mT)
        one, other = (branch(bands, moments) for branch in self.branches)
        bands, moments, stack = map(torch.maximum, one, other)
        summary = bands.abs().amax(1), bands.mean(1), moments.abs().amax(1), moments.mean(1)
        logits: Tensor = self.head(torch.cat([*summary, stack[:, 0]], dim=1))
        return logits
