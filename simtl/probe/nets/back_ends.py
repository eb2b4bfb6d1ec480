"""Classifiers of (batch, 1, filters, steps). `width` narrows the published ones."""

from collections.abc import Callable

import torch
from torch import nn

from simtl.extras import require_extra
from simtl.hardware import AveragePool
from simtl.probe.nets.aasist import Aasist
from simtl.probe.nets.settings import NetSettings

CNN_CHANNELS, CNN_STEPS = 4, 8
FROM_LIBRARIES = ("alexnet", "vgg", "mobilenetv3", "seresnext")


def cnn(settings: NetSettings, classes: int) -> nn.Module:
    """One convolution, and a head that knows in which eighth of the window a thing was heard."""
    return nn.Sequential(
        nn.Conv2d(1, CNN_CHANNELS, 3, padding=1),
        nn.ReLU(inplace=True),
        AveragePool((settings.filters, CNN_STEPS)),
        nn.Flatten(),
        nn.Linear(CNN_CHANNELS * settings.filters * CNN_STEPS, classes),
    )


def lenet(settings: NetSettings, classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for in_width, out_width in (1, 6), (6, 16):
        layers += [nn.Conv2d(in_width, out_width, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()]
    return _with_dense_head(nn.Sequential(*layers), settings, (120, 84), classes, dropout=0)


def alexnet(settings: NetSettings, classes: int) -> nn.Module:
    from torchvision import models

    model = _narrowed(models.alexnet, settings, classes)
    for layer in model.modules():  # it has no norms, and torch's own start fades layer by layer
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return model


def vgg(settings: NetSettings, classes: int) -> nn.Module:
    from torchvision import models

    return _narrowed(models.vgg11_bn, settings, classes)


def mobilenetv3(settings: NetSettings, classes: int) -> nn.Module:
    from torchvision import models

    model: nn.Module = models.mobilenet_v3_small(
        num_classes=classes, width_mult=settings.width, dropout=_dropout(0.2, settings)
    )
    stem = model.get_submodule("features.0.0")
    assert isinstance(stem, nn.Conv2d)
    model.set_submodule("features.0.0", _resized(stem, 1, stem.out_channels))
    return model


def seresnext(settings: NetSettings, classes: int) -> nn.Module:
    """SE-ResNeXt-26 (32x4d). A narrower one has fewer groups of the same size."""
    from timm.models.resnet import Bottleneck, ResNet

    groups = max(1, round(32 * settings.width))
    return ResNet(
        Bottleneck,  # type: ignore[arg-type]
        layers=(2, 2, 2, 2),
        num_classes=classes,
        in_chans=1,
        cardinality=groups,
        base_width=128 // groups,
        channels=(2 * groups, 4 * groups, 8 * groups, 16 * groups),
        stem_type="deep",
        stem_width=settings.channels(32),
        block_args={"attn_layer": "se"},
    )


BUILDERS: dict[str, Callable[[NetSettings, int], nn.Module]] = {
    "cnn": cnn,
    "lenet": lenet,
    "alexnet": alexnet,
    "vgg": vgg,
    "mobilenetv3": mobilenetv3,
    "seresnext": seresnext,
    "aasist": Aasist,
}


def build_back_end(settings: NetSettings, classes: int) -> nn.Module:
    if settings.back_end in FROM_LIBRARIES:
        require_extra("probe", "timm", "torchvision")
    model = BUILDERS[settings.back_end](settings, classes)
    return model.to(memory_format=torch.channels_last)


def _narrowed(published: Callable[[], nn.Module], settings: NetSettings, classes: int) -> nn.Module:
    """torchvision's convolutions, for one channel and an input of any size."""
    with torch.device("meta"):  # only the plan is wanted
        plan = published().get_submodule("features")
    layers, channels = nn.Sequential(), 1
    for layer in plan.children():
        if isinstance(layer, nn.Conv2d):
            layer = _resized(layer, channels, settings.channels(layer.out_channels))
            channels = layer.out_channels
        elif isinstance(layer, nn.BatchNorm2d):
            layer = nn.BatchNorm2d(channels)
        elif isinstance(layer, nn.MaxPool2d):  # no band is dropped, and one is always left
            layer.ceil_mode, layer.padding = True, int(layer.kernel_size == 3)
        layers.append(layer)
    hidden = settings.channels(round(4096 * settings.width))  # as its input is narrower too
    return _with_dense_head(layers, settings, (hidden, hidden), classes, _dropout(0.5, settings))


def _dropout(published: float, settings: NetSettings) -> float:
    """A narrow layer has no units to spare."""
    return published * min(settings.width, 1)


def _resized(like: nn.Conv2d, in_width: int, out_width: int) -> nn.Conv2d:
    shape = like.kernel_size[0], like.stride[0], int(like.padding[0])
    return nn.Conv2d(in_width, out_width, *shape, bias=like.bias is not None)


def _with_dense_head(
    layers: nn.Sequential,
    settings: NetSettings,
    hidden: tuple[int, int],
    classes: int,
    dropout: float,
) -> nn.Module:
    """The head sees the mean over time, and each band apart: a higher sound is another sound."""
    with torch.no_grad():
        _, channels, bands, _ = layers.eval()(torch.zeros(1, 1, settings.filters, 8)).shape
    model = nn.Sequential(layers, AveragePool((bands, 1)), nn.Flatten())
    for in_width, out_width in (channels * bands, hidden[0]), hidden:
        model.extend([nn.Linear(in_width, out_width), nn.ReLU(), nn.Dropout(dropout)])
    return model.append(nn.Linear(hidden[1], classes))
