"""The backbones, under the keys of Keel's weights."""

from ..settings import ModelSettings
from .backbone import Backbone
from .vit import VisionTransformer
from .vmamba import VMamba
from .vrwkv import Vrwkv

__all__ = ["Backbone", "VMamba", "VisionTransformer", "Vrwkv", "build"]


def build(settings: ModelSettings) -> Backbone:
    """A new model, whose initial values are drawn as Keel draws them."""
    if settings.arch == "vmamba":
        return VMamba(settings)
    return VisionTransformer(settings) if settings.arch in ("vit", "vit_rwkv7") else Vrwkv(settings)
