"""Gives Keel each ViT of timm and transformers, small and with random weights. Exits with 1 if any result differs."""

import argparse
import fnmatch
import importlib
import json
import shutil
import subprocess
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

from common import fail, print_table, say
from weights import ON_CPU, TOLERANCE, scrambled

HEAD_SIZE, CLASSES = 16, 10
TIMM_MODULES = ["vision_transformer*", "*_vit", "beit", "cait", "deit", "eva", "naflexvit", "vitamin"]
SMALL_CONFIG = {
    "hidden_size": 48,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "image_size": 64,
    "patch_size": 16,
    "mask_ratio": 0.0,
    "decoder_num_hidden_layers": 1,
}
SMALL_TEXT_CONFIG = {"hidden_size": 48, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 1}
CONFIG_VARIANTS: list[dict[str, Any]] = [
    {"hidden_act": "gelu_new"},
    {"layer_norm_eps": 0.1},
    {"qkv_bias": False},
    {"use_swiglu_ffn": True},
]
IMAGE_TOWERS = [
    *("CLIPModel", "CLIPVisionModel", "CLIPVisionModelWithProjection", "CLIPForImageClassification"),
    *("SiglipModel", "SiglipVisionModel", "SiglipForImageClassification", "Siglip2VisionModel"),
    *("ChineseCLIPVisionModel", "MetaClip2VisionModel"),
]
TOWER_VARIANTS: dict[str, list[dict[str, Any]]] = {
    "CLIPVisionModel": [{"hidden_act": "gelu"}, {"hidden_act": "relu"}, {"intermediate_size": 100}],
    "DINOv3ViTModel": [
        {"rope_theta": 10.0, "num_register_tokens": 2},
        {"key_bias": True},
        {"query_bias": False, "proj_bias": False, "mlp_bias": False},
        {"use_gated_mlp": True},
        {"use_gated_mlp": True, "hidden_act": "silu"},
    ],
}
TIMM_VARIANTS: list[dict[str, Any]] = [
    {"act_layer": "relu"},
    {"act_layer": "quick_gelu"},
    {"pre_norm": True},
    {"class_token": False, "global_pool": "map"},
    {"pos_embed": "none", "init_values": 1.0, "reg_tokens": 4},
    {"norm_layer": "layernorm"},
    {"global_pool": "avg"},
    {"global_pool": "avg", "fc_norm": False},
    {"global_pool": "avg", "pool_include_prefix": True},
    {"global_pool": "max"},
    {"fc_norm": True},
    {"img_size": (128, 64)},
    {"img_size": (128, 192), "reg_tokens": 4},
    {"img_size": 72},
    {"no_embed_class": True},
    {"reg_tokens": 2},
]


@dataclass
class Reference:
    """What a model's own library makes of an image."""

    size: Sequence[int]
    mean: Sequence[float]
    std: Sequence[float]
    output: Callable[[Any], Any]
    """Of the normalised pixels: the logits, or without a head the class token or the pooled features."""
    has_head: bool = True


class Judge:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.program, self.pattern, self.scratch = args.keel, args.only, scratch
        self.counts: dict[str, Counter[str]] = {}
        self.largest: dict[str, float] = {}

    def wants(self, name: str) -> bool:
        return fnmatch.fnmatch(name, self.pattern)

    def empty_folder(self) -> Path:
        folder = self.scratch / "model"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def record(self, form: str, name: str, verdict: str, detail: str) -> None:
        self.counts.setdefault(form, Counter())[verdict] += 1
        say(f"{verdict}: {name}, {form}: {detail}")

    def judge(self, form: str, name: str, weights: Path, reference: Reference, *settings: str) -> str:
        """Returns Keel's message. The image has the model's size, so that no resize comes between the two sides."""
        values = np.random.default_rng(0).integers(256, size=(*reference.size, 3), dtype=np.uint8)
        image, out = self.scratch / "image.png", self.scratch / "embedding.npy"
        Image.fromarray(values).save(image, compress_level=0)
        task = ["predict", "--json", "--logits"] if reference.has_head else ["embed", "--out", str(out)]
        command = [self.program, *task, str(weights), str(image), "data.crop_ratio=1", *ON_CPU, *settings]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode != 0:
            cause = done.stderr.partition("error: ")[2].partition("\n")[0]
            self.record(form, name, "refused" if done.returncode == 2 else "wrong", cause or done.stderr)
            return done.stderr
        pixels = torch.from_numpy((values / 255 - reference.mean) / reference.std).float().permute(2, 0, 1)
        theirs = reference.output(pixels[None])[0]
        if reference.has_head:
            ours = torch.tensor(json.loads(done.stdout)["logits"])
        else:  # DeiT's second token follows the class token
            ours = torch.from_numpy(np.load(out))[0, : len(theirs)]
        gap = float((ours - theirs).abs().max()) if ours.shape == theirs.shape else float("inf")
        self.largest[form] = max(self.largest.get(form, 0), gap)
        self.record(form, name, "agrees" if gap <= TOLERANCE else "wrong", f"{gap:.1e}")
        return done.stderr


def timm_names() -> list[str]:
    def is_vit(name: str) -> bool:
        module = timm.model_entrypoint(name).__module__.rpartition(".")[2]
        return module != "tiny_vit" and any(fnmatch.fnmatch(module, pattern) for pattern in TIMM_MODULES)

    return [name for name in timm.list_models() if is_vit(name)]


def small_timm_model(name: str, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Keeps the architecture's own number of heads, which Keel must know by its name."""
    sizes: dict[str, Any] = {"depth": 2, **options}
    if "sapiens2" in name:  # which would list them for each block
        sizes["num_kv_heads"] = 1
    if name.startswith(("vitamin", "vit_base_mci")):  # whose stems fix the width
        sizes["depth"] = 1
    else:
        with torch.device("meta"):
            modules = timm.create_model(name, **sizes).modules()
        sizes["embed_dim"] = HEAD_SIZE * next((part.num_heads for part in modules if hasattr(part, "num_heads")), 4)
    return scrambled(timm.create_model(name, num_classes=CLASSES, **sizes)), sizes


def judge_timm_model(judge: Judge, name: str, options: dict[str, Any]) -> None:
    try:
        model, sizes = small_timm_model(name, options)
    except (RuntimeError, TypeError, AssertionError) as error:
        judge.record("timm, folder", name, "not built", repr(error))
        return
    data = model.pretrained_cfg
    size = np.broadcast_to(options.get("img_size", data["input_size"][1:]), 2).tolist()
    reference = Reference(size, data["mean"], data["std"], model)
    folder = judge.empty_folder()
    save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
    if options:
        judge.judge("timm, other arguments", f"{name} {options}", folder, reference)
        return
    message = judge.judge("timm, folder", name, folder, reference)
    if "not those of any known backbone" in message:  # which the tensors alone decide
        return
    (folder / "config.json").unlink()
    heads = f"model.head_size={HEAD_SIZE}"  # which shrinking has changed
    if "data.mean=" in judge.judge("timm, bare", name, folder, reference, heads):
        answers = [f"data.{key}={','.join(map(str, data[key]))}" for key in ("mean", "std")]
        judge.judge("timm, bare, given mean and std", name, folder, reference, heads, *answers)


def judge_timm(judge: Judge) -> None:
    cases: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in timm_names()]
    for name, options in cases + [("vit_tiny_patch16_224", options) for options in TIMM_VARIANTS]:
        if judge.wants(name):
            judge_timm_model(judge, name, options)


def transformers_classes() -> Iterator[Any]:
    """The image towers, and those of each module that has a class token and patches, if they have a ViT's sizes."""
    yield from (getattr(transformers, name) for name in IMAGE_TOWERS)
    for file in sorted(Path(transformers.__file__).parent.glob("models/*/modeling_*.py")):
        source = file.read_text()
        if "cls_token" not in source or "patch_embeddings" not in source:
            continue
        module = importlib.import_module(f"transformers.models.{file.parent.name}.{file.stem}")
        for name in module.__all__:
            kind = getattr(module, name)
            if name.endswith("PreTrainedModel") or not issubclass(kind, transformers.PreTrainedModel):
                continue
            if all(hasattr(kind.config_class, key) for key in ("hidden_size", "num_attention_heads", "patch_size")):
                yield kind


def transformers_reference(model: Any, processor: Any) -> Reference:
    has_head = "ForImageClassification" in type(model).__name__

    def output(pixels: Any) -> Any:
        if has_head:
            return model(pixels).logits
        if type(model).__name__ in [*IMAGE_TOWERS, "DINOv3ViTModel"]:
            return getattr(model, "vision_model", model)(pixels).pooler_output
        if isinstance(model, transformers.BackboneMixin):
            norm = model.layernorm if hasattr(model, "layernorm") else model.norm
            return norm(model(pixels, output_hidden_states=True).hidden_states[-1])[:, 0]
        return model.base_model(pixels).last_hidden_state[:, 0]

    return Reference((64, 64), processor.image_mean, processor.image_std, output, has_head)


def judge_transformers_model(judge: Judge, kind: Any, options: dict[str, Any]) -> None:
    towers = kind.config_class.sub_configs if kind.__name__ in IMAGE_TOWERS else {}
    config_class = towers.get("vision_config", kind.config_class)
    sizes: dict[str, Any] = {key: value for key, value in SMALL_CONFIG.items() if hasattr(config_class, key)}
    if isinstance(getattr(kind.config_class, "image_size", None), list | tuple):
        sizes["image_size"] = [64, 64]
    if towers:
        sizes = {"vision_config": sizes, "text_config": SMALL_TEXT_CONFIG}
    name = f"{kind.__name__} {options or ''}".strip()
    try:
        model = scrambled(kind(kind.config_class(**(sizes | options), num_labels=CLASSES)))
    except Exception as error:  # noqa: BLE001, since each class fails in its own way
        judge.record("transformers, folder", name, "not built", repr(error))
        return
    processor = transformers.ViTImageProcessorPil(size=64, image_mean=[0.4, 0.5, 0.6], image_std=[0.3, 0.2, 0.25])
    reference = transformers_reference(model, processor)
    folder = judge.empty_folder()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    judge.judge("transformers, other settings" if options else "transformers, folder", name, folder, reference)
    if not options or "use_swiglu_ffn" in options:
        save_file({key: value.clone() for key, value in model.state_dict().items()}, folder / "model.safetensors")
        judge.judge("transformers, the modules' own keys", name, folder, reference)


def judge_timm_wrapper(judge: Judge, name: str) -> None:
    inner, sizes = small_timm_model(name, {})
    data = inner.pretrained_cfg
    config = transformers.TimmWrapperConfig(
        architecture=name, model_args=sizes, pretrained_cfg=data, num_labels=CLASSES
    )
    model = scrambled(transformers.TimmWrapperForImageClassification(config))
    folder = judge.empty_folder()
    model.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors")
    reference = Reference(data["input_size"][1:], data["mean"], data["std"], lambda pixels: model(pixels).logits)
    judge.judge("transformers, the modules' own keys", f"TimmWrapper of {name}", folder, reference)


def judge_transformers(judge: Judge) -> None:
    for kind in transformers_classes():
        if not judge.wants(kind.__name__):
            continue
        for options in [{}, *TOWER_VARIANTS.get(kind.__name__, [])]:
            judge_transformers_model(judge, kind, options)
        if kind.__name__ in ("ViTForImageClassification", "Dinov2ForImageClassification"):
            for options in CONFIG_VARIANTS:
                if all(hasattr(kind.config_class, key) for key in options):
                    judge_transformers_model(judge, kind, options)
    if judge.wants("TimmWrapper"):
        for name in ("vit_tiny_patch16_224", "vit_small_patch16_rope_ape_224"):
            judge_timm_wrapper(judge, name)


LIBRARIES: dict[str, Callable[[Judge], None]] = {"timm": judge_timm, "transformers": judge_transformers}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/compare-architectures.sh", description=__doc__)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES), help="default: both")
    parser.add_argument("--only", default="*", help="a pattern for the names, such as 'deit*' (default: all)")
    parser.add_argument("--keel", default="keel", help=argparse.SUPPRESS)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        judge = Judge(args, Path(scratch))
        for library in args.libraries:
            LIBRARIES[library](judge)
    if not judge.counts:
        fail(f"no model has a name like {args.only}.", "Give a pattern such as 'deit*', or leave out --only.", 2)
    print(f"timm {timm.__version__}, transformers {transformers.__version__}, PyTorch {torch.__version__}")
    verdicts = ["agrees", "refused", "wrong", "not built"]
    rows = [
        [form, *(str(counts[verdict]) for verdict in verdicts), f"{judge.largest.get(form, 0):.1e}"]
        for form, counts in judge.counts.items()
    ]
    print_table([["Weights", *(verdict.capitalize() for verdict in verdicts), "Largest difference"], *rows])
    if any(counts["wrong"] for counts in judge.counts.values()):
        fail("some results differ.", "See the lines above that begin with 'wrong'.")


if __name__ == "__main__":
    main()
