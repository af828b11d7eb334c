"""From Keel's weights to a model."""

import dataclasses
import os
from typing import Any

import torch
from torch import Tensor

from .models import Backbone, build
from .preprocessing import Preprocessing
from .settings import ModelSettings
from .weights import UPGRADE, Weights, WeightsError, read_weights

# A checkpoint holds these keys too, which bear only on training and on finding the data.
TRAINING_KEYS = {
    "model": {"drop_path", "even_drop_path", "weights", "needs_weights", "from_best", "from_ema"},
    "data": {
        *("root", "layout", "class_level", "train_split", "val_split", "label_column", "labels", "ignore_labels"),
        *("max_unlabelled", "max_damaged", "score_seen", "holdout", "workers", "synthetic_images", "index_folder"),
        *("label_separator", "empty_cells", "image_column", "balance"),
    },
}
# What Keel did before it had these keys.
_BEFORE_THE_KEYS: dict[str, Any] = {"exif": False, "fit": "crop", "alpha": "ignore", "levels": (0, 65535)}


def _section(weights: Weights, section: str, kind: type) -> dict[str, Any]:
    """The stored values for the fields of the dataclass `kind`. Those that are not set are left out."""
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    stored = {key: value for key, value in weights.settings[section].items() if key not in TRAINING_KEYS[section]}
    if unknown := sorted(stored.keys() - defaults.keys()):
        raise ValueError(f"keel-torch does not know the setting {section}.{unknown[0]}.")
    return {
        key: value for key, value in stored.items() if value is not None and (value, defaults[key]) != ("auto", None)
    }


def _difference(stored: dict[str, Tensor], expected: dict[str, Tensor]) -> str | None:
    for name, tensor in expected.items():
        if name not in stored:
            return f"it lacks {name}"
        if stored[name].shape != tensor.shape:
            return f"{name} is {list(stored[name].shape)}, not {list(tensor.shape)}"
    return next((f"the model has no {name}" for name in stored if name not in expected), None)


def model_of(weights: Weights, **changes: Any) -> Backbone:
    """The model of the weights, on the default device and in training mode. `changes` replace its settings."""
    try:
        if (arch := weights.settings["model"]["arch"]) != ModelSettings.arch:
            ModelSettings(arch=arch)  # an unknown backbone is a better cause to name than one of its options
        trained = ModelSettings(**_section(weights, "model", ModelSettings), drop_path=0)
        data = _BEFORE_THE_KEYS | _section(weights, "data", Preprocessing)
        preprocessing = Preprocessing(**data | {"image_size": trained.image_size})
    except ValueError as error:
        raise WeightsError(f"{weights.file} cannot be loaded: {error} {UPGRADE}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise WeightsError(f"the settings in {weights.file} are not Keel's ({error!r}). Export it again.") from error

    settings = dataclasses.replace(trained, **changes)
    with torch.device("meta"):  # which draws no initial values, and takes no memory before the shapes are checked
        model = build(settings)
        head = weights.tensors.get(f"{model.classifier_name}.weight")
        model.reset_classifier(0 if head is None else len(head))
    tensors = {name: tensor.to(torch.get_default_dtype()) for name, tensor in weights.tensors.items()}
    model.adapt(tensors, trained.image_size)
    if difference := _difference(tensors, model.state_dict()):
        raise WeightsError(f"{weights.file} does not fit its {settings.arch}: {difference}. Export it again.")
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise WeightsError(
                f"the tensor {name} in {weights.file} holds a NaN or an infinity. Use weights from before that run "
                "diverged."
            )
    model.load_state_dict(tensors, assign=True)
    model.class_names[: len(weights.class_names)] = weights.class_names[: model.num_classes]
    model.preprocessing = dataclasses.replace(preprocessing, image_size=settings.image_size)
    model.to(torch.get_default_device())
    return model


def load(weights: str | os.PathLike[str], *, best: bool = False, ema: bool = False, drop_path: float = 0) -> Backbone:
    """Returns the model in a run folder, a checkpoint, or a file that `keel export` wrote, in evaluation mode.

    The model has `class_names` and `preprocessing`. Without a head, as after feature distillation, it returns what
    `keel embed` does. `best` and `ema` choose the weights as --best and --ema do, and `drop_path` is for fine-tuning.
    Raises WeightsError.
    """
    model = model_of(read_weights(weights, best=best, ema=ema), drop_path=drop_path)
    model.eval()
    return model
