"""Keel's vision backbones for PyTorch. Importing the package registers the presets with timm, as keel_<preset>."""

from . import ops  # first, because it refuses a PyTorch that is too old
from .features import Features
from .loading import load
from .models import Backbone, build
from .preprocessing import Preprocessing
from .presets import PRESETS
from .registry import register
from .settings import ModelSettings
from .weights import WeightsError

__all__ = [
    "PRESETS",
    "Backbone",
    "Features",
    "ModelSettings",
    "Preprocessing",
    "WeightsError",
    "build",
    "load",
    "ops",
    "register",
]
