"""Feature maps at several strides, for detectors and segmenters."""

import math
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from timm.layers import LayerNorm2d
from timm.models import FeatureInfo
from torch import Tensor, nn

from .models import Backbone
from .models.backbone import chosen_indices

STRIDES = (4, 8, 16, 32)


def _doublings(patch: int, stride: int) -> int:
    return round(math.log2(patch / stride))


def _channels(width: int, patch: int, stride: int) -> int:
    """Each doubling of the resolution halves the channels, but leaves enough of them for a norm."""
    return max(width >> max(_doublings(patch, stride), 0), min(width, 16))


class PyramidLevel(nn.Module):
    """A level of ViTDet's simple feature pyramid: the last map, enlarged by transposed convolutions or max-pooled."""

    def __init__(self, width: int, patch: int, stride: int) -> None:
        super().__init__()
        doublings = _doublings(patch, stride)
        self.stride = stride
        self.remaining_scale = patch / 2**doublings / stride  # 1 unless the patch is no power of two
        self.resize = nn.Sequential()
        channels = width
        for step in range(doublings):
            if step > 0:
                self.resize.extend([LayerNorm2d(channels), nn.GELU()])
            halved = _channels(width, patch, stride << (doublings - step - 1))
            self.resize.append(nn.ConvTranspose2d(channels, halved, 2, stride=2))
            channels = halved
        if doublings < 0:
            self.resize.append(nn.MaxPool2d(2**-doublings, ceil_mode=True))
        self.norm = LayerNorm2d(channels)

    def forward(self, x: Tensor, height: int, width: int) -> Tensor:
        """Returns one cell for each `stride` pixels of the image, counted from its top left corner."""
        x = self.resize(x)
        if self.remaining_scale != 1:
            x = F.interpolate(F.pad(x, (0, 1, 0, 1), "replicate"), scale_factor=self.remaining_scale, mode="bilinear")
        rows, columns = -(-height // self.stride), -(-width // self.stride)
        x = x[:, :, :rows, :columns]
        if x.shape[2] < rows or x.shape[3] < columns:
            x = F.pad(x, (0, columns - x.shape[3], 0, rows - x.shape[2]), "replicate")
        return self.norm(x)


class Features(nn.Module):
    """What timm's `features_only` gives: a module from images to a list of maps [B, C, rows, columns].

    A VMamba gives its stages, and any other model a pyramid at strides 4, 8, 16 and 32, or with `pyramid=False` its
    layers. `out_indices` chooses among them. The pyramid and the norm of each map are new, and need training.
    `model` loses its head and the layers that no chosen map reads.
    """

    def __init__(self, model: Backbone, out_indices: int | Sequence[int] | None = None, pyramid: bool = True) -> None:
        super().__init__()
        self.model = model
        self.has_pyramid = pyramid and not model.has_stages
        width, patch = model.settings.width, model.settings.patch_size
        levels = [{"num_chs": _channels(width, patch, s), "reduction": s, "module": f"stride{s}"} for s in STRIDES]
        info: list[dict[str, Any]] = levels if self.has_pyramid else [dict(each) for each in model.feature_info]
        self.out_indices = chosen_indices(len(info), out_indices)
        self.feature_info = FeatureInfo(info, self.out_indices)
        self.layer_indices = model.prune_intermediate_layers(
            1 if self.has_pyramid else self.out_indices, prune_norm=not self.has_pyramid
        )
        # outnorm<i> is the name in VMamba's own detectors.
        self.output_names = [info[i]["module"] if self.has_pyramid else f"outnorm{i}" for i in self.out_indices]
        like = next(model.parameters())
        for i, name in zip(self.out_indices, self.output_names, strict=True):
            output = (
                PyramidLevel(width, patch, STRIDES[i])
                if self.has_pyramid
                else LayerNorm2d(info[i]["num_chs"], eps=1e-5)
            )
            self.add_module(name, output.to(like))
        self.train(model.training)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.model.forward_intermediates(
            images, self.layer_indices, norm=self.has_pyramid, intermediates_only=True
        )
        outputs = [getattr(self, name) for name in self.output_names]
        if self.has_pyramid:
            return [level(maps[0], images.shape[2], images.shape[3]).contiguous() for level in outputs]
        return [norm(x).contiguous() for norm, x in zip(outputs, maps, strict=True)]

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        self.model.set_grad_checkpointing(enable)

    def load_state_dict(self, state_dict: dict[str, Tensor], strict: bool = True, assign: bool = False) -> Any:
        """Also takes the weights of the whole classifier, as timm's `checkpoint_path` gives them."""
        if f"{self.model.stem_name}.weight" in state_dict:
            own = self.state_dict()
            outputs = {name: state_dict.get(name, own[name]) for name in own if not name.startswith("model.")}
            kept = {name: tensor for name, tensor in state_dict.items() if name not in self.model.pruned_keys}
            state_dict = outputs | {f"model.{name}": kept[name] for name in kept if not name.startswith("outnorm")}
        return super().load_state_dict(state_dict, strict, assign)
