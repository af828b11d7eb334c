"""The settings that decide a model's architecture."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

Activation = Literal["silu", "gelu", "relu", "sigmoid"]


def check_choices(settings: Any, section: str) -> None:
    """Raises ValueError if a field of the dataclass has a value that its Literal type does not list."""
    for field in dataclasses.fields(settings):
        value, choices = getattr(settings, field.name), get_args(field.type)
        if get_origin(field.type) is Literal and value not in choices:
            raise ValueError(f"{section}.{field.name} is {value!r}, and keel-torch knows only {', '.join(choices)}.")


def as_size(size: int | Sequence[int]) -> tuple[int, int]:
    """One side, or the height and the width."""
    height, width = (size, size) if isinstance(size, int) else size
    return height, width


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    """Keel's `model.*` keys, with Keel's defaults. `keel config --keys` describes them. 0 classes is no head."""

    arch: Literal["vit", "vit_rwkv7", "vmamba", "vrwkv4", "vrwkv6", "vrwkv7"] = "vrwkv7"
    image_size: tuple[int, int] = (224, 224)
    patch_size: int = 16
    width: int = 192
    depth: int = 12
    head_size: int = 32
    layer_scale: float | None = None
    drop_path: float = 0.1
    even_drop_path: bool = False
    classes: int = 1000
    multi_label: bool = False

    # VRWKV
    key_norm: bool = True
    post_norm: bool = False
    head_hidden: int = 0

    # ViT
    registers: int = 0
    mask_token: bool = False
    class_token: bool = True
    class_position: bool = True
    mlp: Literal["gelu", "gelu_tanh", "quick_gelu", "swiglu"] = "gelu"
    mlp_width: int | None = None
    pool: Literal["class", "mean", "class_mean", "distilled", "attention", "normed_mean", "raw_mean"] = "class"
    positions: Literal["learned", "rope"] = "learned"
    rope_periods: tuple[float, ...] = ()
    position_resize: Literal["antialias", "plain", "offset"] = "antialias"
    pre_norm: bool = False
    without_bias: str | None = None
    partial_patches: Literal["pad", "drop"] = "pad"
    norm_eps: float = 1e-6

    # VMamba
    depths: tuple[int, ...] = ()
    state_size: int = 1
    ssm_ratio: float = 1.0
    dt_rank: int = 0
    ssm_gate: bool = False
    ssm_conv: int = 3
    ssm_conv_bias: bool = False
    ssm_activation: Activation = "silu"
    ssm_init: Literal["v0", "v1", "v2"] = "v0"
    mlp_ratio: float = 4.0
    mlp_activation: Activation = "gelu"
    stem: Literal["auto", "v1", "v2"] = "auto"
    downsample: Literal["v1", "v2", "v3"] = "v3"
    patch_norm: bool = True

    def __post_init__(self) -> None:
        check_choices(self, "model")
        object.__setattr__(self, "image_size", as_size(self.image_size))
        for name in ("rope_periods", "depths"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if min(*self.image_size, self.patch_size, self.width, self.depth, self.head_size, *self.depths) < 1:
            raise ValueError("model.image_size, patch_size, width, depth, depths and head_size must be at least 1.")
        step = {"vmamba": 1, "vrwkv4": 4}.get(self.arch, self.head_size)
        if self.width % step:
            raise ValueError(f"model.width is {self.width}, but this {self.arch} needs a multiple of {step}.")
        if not self.class_token and self.pool in ("class", "class_mean", "distilled"):
            raise ValueError(f"model.pool is {self.pool}, but model.class_token is false.")

    def has_bias(self, layer: str) -> bool:
        """`layer` is one of patch, q, k, v, proj and mlp."""
        return layer not in (self.without_bias or "").split(",")
