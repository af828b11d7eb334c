"""The architectures of Keel's presets. A test compares them with the files in configs/."""

from dataclasses import replace

from .settings import ModelSettings

_WIDTHS = {"tiny": 192, "small": 384, "base": 768}
_VRWKV4 = ModelSettings(arch="vrwkv4", key_norm=False, drop_path=0)
_VRWKV4_BASE = replace(_VRWKV4, width=768, post_norm=True, layer_scale=1e-5, drop_path=0.5)
_VMAMBA = ModelSettings(arch="vmamba", patch_size=4, width=96, depths=(2, 2, 8, 2), drop_path=0.2)
_VANILLA = replace(
    _VMAMBA, state_size=16, ssm_ratio=2, ssm_gate=True, ssm_conv_bias=True, mlp_ratio=0, stem="v1", downsample="v1"
)
_DEIT3 = ModelSettings(
    arch="vit", head_size=64, layer_scale=1e-4, class_position=False, position_resize="plain", even_drop_path=True
)

PRESETS: dict[str, ModelSettings] = {
    **{f"vit_{size}": ModelSettings(arch="vit", width=width, head_size=64) for size, width in _WIDTHS.items()},
    **{f"vrwkv6_{size}": ModelSettings(arch="vrwkv6", width=width) for size, width in _WIDTHS.items()},
    **{f"vrwkv7_{size}": ModelSettings(arch="vrwkv7", width=width) for size, width in _WIDTHS.items()},
    "vrwkv4_tiny": _VRWKV4,
    "vrwkv4_small": replace(_VRWKV4_BASE, width=384, layer_scale=1, drop_path=0.3),
    "vrwkv4_base": _VRWKV4_BASE,
    "vrwkv4_large": replace(
        _VRWKV4_BASE, image_size=(192, 192), width=1024, depth=24, key_norm=True, head_hidden=3072, drop_path=0.1
    ),
    "vmamba_tiny": _VMAMBA,
    "vmamba_small": replace(_VMAMBA, depths=(2, 2, 15, 2), ssm_ratio=2, drop_path=0.3),
    "vmamba_base": replace(_VMAMBA, width=128, depths=(2, 2, 15, 2), ssm_ratio=2, drop_path=0.6),
    "vmamba_vanilla_tiny": replace(_VANILLA, depths=(2, 2, 9, 2)),
    "vmamba_vanilla_small": replace(_VANILLA, depths=(2, 2, 27, 2), drop_path=0.3),
    "vmamba_vanilla_base": replace(_VANILLA, width=128, depths=(2, 2, 27, 2), drop_path=0.5),
    "deit3_small": replace(_DEIT3, width=384, drop_path=0.05),
    "deit3_base": replace(_DEIT3, image_size=(192, 192), width=768, drop_path=0.2),
    "deit3_large": replace(_DEIT3, image_size=(192, 192), width=1024, depth=24, drop_path=0.45),
    "distill_vit_rwkv7_base": ModelSettings(arch="vit_rwkv7", patch_size=14, width=768, drop_path=0),
    "quickstart": ModelSettings(image_size=(28, 28), patch_size=4, width=64, depth=4, drop_path=0),
}
