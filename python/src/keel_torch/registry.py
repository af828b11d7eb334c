"""Keel's backbones in timm's registry."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import timm.models
from timm.models import PretrainedCfg, adapt_input_conv
from torch import nn

from .features import Features
from .loading import model_of
from .models import Backbone, build
from .presets import PRESETS
from .settings import ModelSettings
from .weights import ForeignFileError, Weights, WeightsError, read_weights

__all__ = ["register"]

_TIMM_NAMES = {"drop_path_rate": "drop_path", "img_size": "image_size"}
_SETTINGS = {field.name for field in dataclasses.fields(ModelSettings)}


def _data_config(model: Backbone) -> dict[str, Any]:
    """The entries of timm's `pretrained_cfg` that the model decides."""
    preprocessing = model.preprocessing
    return {
        "input_size": (3, *preprocessing.image_size),
        "interpolation": preprocessing.filter,
        "crop_pct": preprocessing.kept_share,
        "crop_mode": "squash" if preprocessing.fit == "stretch" else "center",
        "mean": preprocessing.mean,
        "std": preprocessing.std,
        "num_classes": model.num_classes,
        "label_names": list(model.class_names),
        "first_conv": model.stem_name,
        "classifier": model.classifier_name,
    }


def _from_preset(preset: str, config: PretrainedCfg | None, changes: dict[str, Any]) -> Backbone:
    """With `config`, the model has the weights that it names. Keel's own weights decide the model's sizes."""
    settings = dataclasses.replace(PRESETS[preset], **changes)
    if config is None:
        return build(settings)
    if not (config.has_weights or config.state_dict):
        raise WeightsError(
            f'keel_{preset} has no published weights. Add pretrained_cfg_overlay={{"file": WEIGHTS}}, or use '
            "keel_torch.register(NAME, WEIGHTS)."
        )
    try:
        weights = read_weights(config.file) if config.file else None
    except ForeignFileError as error:
        if error.file.suffix != ".safetensors":  # some releases of timm would run a pickle's code
            raise
        weights = None
    if weights is None:  # a state dict that timm saved
        model = build(dataclasses.replace(settings, classes=config.num_classes))
        timm.models.load_pretrained(model, config.to_dict(), num_classes=config.num_classes)
        return model
    model = model_of(weights, **{"drop_path": settings.drop_path, "even_drop_path": settings.even_drop_path} | changes)
    if model.settings.arch != settings.arch:
        raise WeightsError(
            f"{weights.file} holds a {model.settings.arch}, but keel_{preset} is a {settings.arch}. Name a preset of "
            "that family, or use keel_torch.register(NAME, WEIGHTS)."
        )
    return model


def _register(name: str, make: Callable[[PretrainedCfg | None, dict[str, Any]], Backbone]) -> None:
    def create(
        pretrained: bool = False,
        *,
        pretrained_cfg: dict[str, Any] | PretrainedCfg | str | None = None,
        pretrained_cfg_overlay: dict[str, Any] | None = None,
        cache_dir: object = None,  # timm always passes it
        features_only: bool = False,
        out_indices: int | Sequence[int] | None = None,
        pyramid: bool = True,
        num_classes: int | None = None,
        global_pool: str | None = None,
        in_chans: int = 3,
        drop_rate: float = 0,
        **arguments: Any,
    ) -> nn.Module:
        changes = {_TIMM_NAMES.get(key, key): value for key, value in arguments.items()}
        if unknown := sorted(changes.keys() - _SETTINGS):
            raise TypeError(f"{name} takes no argument {unknown[0]}. The fields of keel_torch.ModelSettings do apply.")
        if isinstance(pretrained_cfg, str):
            raise WeightsError(f"{name} has no weights with the tag {pretrained_cfg}. Leave the tag out.")
        given = pretrained_cfg.to_dict() if isinstance(pretrained_cfg, PretrainedCfg) else pretrained_cfg
        given = (given or {}) | (pretrained_cfg_overlay or {})
        model = make(PretrainedCfg(**given) if pretrained else None, changes)

        classes = given.get("num_classes", model.num_classes) if num_classes is None else num_classes
        if classes != model.num_classes:
            model.reset_classifier(classes)
        model.set_global_pool(global_pool)
        model.drop_rate = drop_rate
        if in_chans != 3:
            stem = model.get_submodule(model.stem_name)
            stem.weight, stem.in_channels = nn.Parameter(adapt_input_conv(in_chans, stem.weight.detach())), in_chans

        config = PretrainedCfg(**{"architecture": name} | _data_config(model) | given).to_dict()
        result = Features(model, out_indices, pyramid) if features_only else model
        result.pretrained_cfg = result.default_cfg = config
        return result

    create.__name__ = name
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Overwriting")  # a notebook registers its names again
        timm.models.register_model(create)


def register(name: str, weights: str | os.PathLike[str], *, best: bool = False, ema: bool = False) -> str:
    """Registers trained weights with timm, and returns `name`, for libraries that take a backbone by its name alone.

    The model always starts from these weights, because transformers asks for every backbone with `pretrained=False`.
    The arguments are those of `load`. Raises WeightsError.
    """
    if not name.isidentifier():
        raise ValueError(f"timm cannot look up the name {name!r}. Use letters, digits and underscores.")
    if timm.is_model(name) and timm.models.model_entrypoint(name).__module__ != __name__:
        raise ValueError(f"timm already has a model named {name}. Choose another name.")
    stored = read_weights(weights, best=best, ema=ema)
    model_of(stored)  # so that weights that do not fit are refused here

    def copied() -> Weights:
        return stored._replace(tensors={key: tensor.clone() for key, tensor in stored.tensors.items()})

    _register(name, lambda _, changes: model_of(copied(), **changes))
    return name


def _register_preset(preset: str) -> None:
    _register(f"keel_{preset}", lambda config, changes: _from_preset(preset, config, changes))


for _preset in PRESETS:
    _register_preset(_preset)
