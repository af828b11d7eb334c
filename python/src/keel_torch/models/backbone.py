"""What all backbones share: the methods that timm's users expect."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, overload

import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..preprocessing import Preprocessing
from ..settings import ModelSettings

Indices = int | Sequence[int] | None


def chosen_indices(count: int, indices: Indices) -> list[int]:
    """As in timm: None is all, a number is so many of the last, and a negative index counts from the end."""
    if indices is None:
        return list(range(count))
    chosen = list(range(-indices, 0)) if isinstance(indices, int) else list(indices)
    if not chosen or any(not -count <= index < count for index in chosen):
        raise ValueError(f"the indices {indices} do not fit the model's {count} feature maps. Use 0 to {count - 1}.")
    return [index % count for index in chosen]


class Backbone(nn.Module, ABC):
    """Takes normalised images [B, 3, height, width] of any size.

    The intermediate features, which `feature_info` describes, are the outputs of the layers, or of VMamba's stages.
    """

    has_stages = False
    stem_name: str
    classifier_name: str
    num_features: int
    feature_info: list[dict[str, Any]]

    def __init__(self, settings: ModelSettings, global_pool: str = "avg") -> None:
        super().__init__()
        self.settings = settings
        self.preprocessing = Preprocessing(settings.image_size)
        self.class_names: list[str] = []
        self.pruned_keys: set[str] = set()
        self.global_pool = self._own_pool = global_pool
        self.drop_rate = 0.0
        self.grad_checkpointing = False

    @abstractmethod
    def _run(self, images: Tensor, indices: list[int]) -> dict[int, Tensor]:
        """The intermediate features of these indices. No later layer runs."""

    @abstractmethod
    def _final_norm(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def _as_map(self, x: Tensor, images: Tensor) -> Tensor:
        """An intermediate feature of these images as [B, rows, columns, C]."""

    @abstractmethod
    def _pool(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def _new_classifier(self, classes: int) -> None: ...

    @abstractmethod
    def _prune(self, count: int, norm: bool, head: bool) -> None:
        """Keeps the layers of the first `count` features. Removes the final norm, and the pooling, if told to."""

    def _classify(self, x: Tensor) -> Tensor:
        return self.get_classifier()(x)

    def _run_layer(self, layer: nn.Module, *inputs: Any) -> Any:
        return checkpoint(layer, *inputs, use_reentrant=False) if self.grad_checkpointing else layer(*inputs)

    def adapt(self, tensors: dict[str, Tensor], trained_size: tuple[int, int]) -> None:
        """Brings weights that were trained at another image size to this model's."""

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def head_hidden_size(self) -> int:
        """The width of the embedding that the head reads."""
        return self.num_features

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))

    def forward_features(self, images: Tensor) -> Tensor:
        """The last layer's tokens [B, T, C] after the final norm, or VMamba's map [B, rows, columns, C]."""
        return self.forward_intermediates(images, 1)[0]

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        """With `pre_logits`, or without a head, the result is the embedding that `keel embed` writes."""
        x = F.dropout(self._pool(x) if self.global_pool else x, self.drop_rate, self.training)
        return x if pre_logits or self.num_classes == 0 else self._classify(x)

    @overload
    def forward_intermediates(
        self, x: Tensor, indices: Indices = ..., *, intermediates_only: Literal[True], **options: Any
    ) -> list[Tensor]: ...

    @overload
    def forward_intermediates(
        self, x: Tensor, indices: Indices = ..., **options: Any
    ) -> tuple[Tensor, list[Tensor]]: ...

    def forward_intermediates(  # type: ignore[misc]
        self,
        x: Tensor,
        indices: Indices = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        """Returns `forward_features` and the chosen features, as NCHW, NHWC or NLC, without class tokens.

        `norm` applies the final norm to each feature that has its width.
        """
        if x.dim() != 4 or not x.is_floating_point():
            raise ValueError(f"the images are {x.dtype} {list(x.shape)}. Give floating-point [B, 3, height, width].")
        if output_fmt not in ("NCHW", "NHWC", "NLC"):
            raise ValueError(f"output_fmt is {output_fmt}. Use NCHW, NHWC or NLC.")
        chosen = chosen_indices(len(self.feature_info), indices)
        last = max(chosen) if stop_early or intermediates_only else len(self.feature_info) - 1
        outputs = self._run(x, [*chosen, last])

        def normed(y: Tensor) -> Tensor:
            return self._final_norm(y) if y.shape[-1] == self.num_features else y

        maps = [self._as_map(normed(outputs[i]) if norm else outputs[i], x) for i in chosen]
        if output_fmt != "NHWC":
            maps = [y.permute(0, 3, 1, 2) if output_fmt == "NCHW" else y.flatten(1, 2) for y in maps]
        return maps if intermediates_only else (normed(outputs[last]), maps)

    def prune_intermediate_layers(
        self, indices: Indices = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """Removes the layers after the last chosen feature, and returns the indices, counted from the front."""
        before = set(self.state_dict())
        chosen = chosen_indices(len(self.feature_info), indices)
        self.feature_info = self.feature_info[: max(chosen) + 1]
        self._prune(len(self.feature_info), prune_norm, prune_head)
        if prune_head:
            self.reset_classifier(0)
        self.pruned_keys |= before - set(self.state_dict())
        return chosen

    def get_classifier(self) -> nn.Module:
        return self.get_submodule(self.classifier_name)

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        """Gives the model a new head, whose classes are named by their numbers, or no head for 0."""
        self.set_global_pool(global_pool)
        like, before = next(self.parameters()), set(self.modules())
        self._new_classifier(num_classes)
        for module in set(self.modules()) - before:
            module.to(like).train(self.training)
        self.class_names = [str(index) for index in range(num_classes)]

    def set_global_pool(self, global_pool: str | None) -> None:
        """An empty name turns pooling off. Any other pooling would need other weights, and is the setting `pool`."""
        if global_pool not in (None, "", self._own_pool):
            raise ValueError(f"global_pool is {global_pool!r}, but this model takes only {self._own_pool!r} or ''.")
        self.global_pool = self.global_pool if global_pool is None else global_pool

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        """Makes backward compute each layer again, which saves the memory of its activations."""
        self.grad_checkpointing = enable

    def no_weight_decay(self) -> set[str]:
        """Positions, tokens and per-channel vectors that are stored with more than one dimension."""
        return {
            name
            for name, parameter in self.named_parameters()
            if (parameter.dim() > 2 and len(parameter) == 1) or name.endswith(("mask_token", "time_faaaa"))
        }

    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        """The layers, for timm's layer-wise decay of the learning rate."""
        blocks = r"^layers\.(\d+)\.blocks\.(\d+)" if self.has_stages and not coarse else r"^(?:layers|blocks)\.(\d+)"
        return {
            "stem": r"^(?:patch_embed|pos_embed|norm_pre|\w+_tokens?$)",
            "blocks": [(blocks, None), (r"^layers\.(\d+)\.downsample", (99999,))],
        }
