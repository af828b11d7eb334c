"""Compares Keel's results with those of timm and transformers, from the same weights. Exits with 1 on a miss."""

import argparse
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from timm.models._hub import save_for_hf

from common import Row, count, fail, figures_of, print_verdicts, rows_of, say
from models import Vrwkv

TOLERANCE = 1e-4
"""Of the largest difference in any output."""
FEATURES, CLASSIFIER = "facebook/dinov2-small", "google/vit-base-patch16-224"
TEACHERS = ["google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"]
ON_CPU = ["launch.devices=cpu", "train.precision=fp32"]
OTHER_SIZE = (112, 336)
"""Whole patches of 14 or of 16, on a grid that is neither square nor any model's own."""

TIMM_MODELS: dict[str, dict[str, Any]] = {
    "vit_tiny_patch16_224": {},
    "deit_tiny_patch16_224": {},
    "deit_tiny_distilled_patch16_224": {},
    "deit3_small_patch16_224": {},
    "vit_base_patch16_224.mae": {"global_pool": "avg"},
    "vit_small_patch14_dinov2": {},
    "vit_giant_patch14_reg4_dinov2": {"mlp_ratio": 16 / 3},
}
TRANSFORMERS_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "ViTForImageClassification": ("ViT", {"intermediate_size": 384}),
    "DeiTForImageClassification": ("DeiT", {"intermediate_size": 384}),
    "DeiTForImageClassificationWithTeacher": ("DeiT", {"intermediate_size": 384}),
    "Dinov2ForImageClassification": ("Dinov2", {"use_swiglu_ffn": True}),
    "Dinov2WithRegistersForImageClassification": ("Dinov2WithRegisters", {}),
}
DINOV3 = ("DINOv3ViTModel", "DINOv3ViTImageProcessor")
CLIP_PROCESSOR, SIGLIP_PROCESSOR = "CLIPImageProcessorPil", "SiglipImageProcessorPil"
SO400M = {"hidden_size": 1152, "intermediate_size": 4304, "num_attention_heads": 16, "patch_size": 14}
RANDOM_TEACHERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "DINOv3 S": (*DINOV3, {"num_register_tokens": 4}),
    "DINOv3 S+": (*DINOV3, {"num_register_tokens": 4, "use_gated_mlp": True, "hidden_act": "silu"}),
    "CLIP B-32": ("CLIPVisionModel", CLIP_PROCESSOR, {}),
    "SigLIP So400m, 2 layers": (
        "SiglipVisionModel",
        SIGLIP_PROCESSOR,
        {**SO400M, "num_hidden_layers": 2, "image_size": 384},
    ),
}
"""The class of the model, that of its processor, and the config of a published size."""


class Bench:
    """Gives both sides the same pixels: PNG files of the model's size, which Keel's transform leaves alone."""

    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.program, self.folder, self.scratch = args.keel, args.folder, scratch
        self.teachers = args.teachers
        self.files = sorted(file for file in args.folder.glob("n*/*") if file.suffix.lower() in (".jpg", ".jpeg"))
        if not self.files:
            fail(f"{args.folder} has no JPEG files in folders named by WordNet id.", "Give a part of ImageNet.", 2)
        self.chosen = self.files[:: max(len(self.files) // args.images, 1)][: args.images]

    def keel(self, *words: object) -> None:
        command = [self.program, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode != 0:
            say(done.stderr.rstrip())
            fail(f"{shlex.join(command)} ended with status {done.returncode}.", "Its message is above.")

    def pictures(self, size: Sequence[int]) -> list[str]:
        paths = [self.scratch / f"{size[0]}x{size[1]}-{index}.png" for index in range(len(self.chosen))]
        for file, path in zip(self.chosen, paths, strict=True):
            if not path.exists():
                opened(file).resize((size[1], size[0])).save(path)
        return [str(path) for path in paths]

    def pixels(self, size: Sequence[int], mean: Sequence[float], std: Sequence[float]) -> Any:
        values = np.stack([np.asarray(opened(Path(path))) for path in self.pictures(size)]) / 255
        return torch.from_numpy((values - mean) / std).float().permute(0, 3, 1, 2)

    def logits(self, weights: object, size: Sequence[int], *settings: str) -> Any:
        command = [self.program, "predict", str(weights), *self.pictures(size), "--json", "--logits"]
        return torch.tensor([row["logits"] for row in rows_of([*command, "data.crop_ratio=1", *ON_CPU, *settings])])

    def embeddings(self, weights: str, size: Sequence[int], *settings: str) -> Any:
        out = self.scratch / "embeddings.npy"
        self.keel("embed", weights, *self.pictures(size), "--out", out, "data.crop_ratio=1", *ON_CPU, *settings)
        return torch.from_numpy(np.load(out))


def opened(file: Path) -> Any:
    with Image.open(file) as image:
        return image.convert("RGB")


def compared(name: str, ours: Any, theirs: Any) -> Row:
    gap = float((ours - theirs).abs().max())
    return gap <= TOLERANCE, [name, f"{gap:.1e}", f"{float(theirs.abs().max()):.1f}"]


def scrambled(model: Any) -> Any:
    """Initial values hold zeros and ones that hide mistakes."""
    for parameter in model.parameters():
        fan_in = parameter[0].numel() if parameter.dim() in (2, 4) else 4
        parameter.add_(torch.randn_like(parameter) / fan_in**0.5)
    return model.eval()


def at_both_sizes(
    bench: Bench, name: str, model: Callable[[Any], Any], size: Sequence[int], norm: Sequence[Sequence[float]]
) -> Row:
    """The weights are in the folder of that name, from which Keel must learn their size and their normalisation."""
    folder = bench.scratch / name
    ours = [bench.logits(folder, size), bench.logits(folder, OTHER_SIZE, "model.image_size={},{}".format(*OTHER_SIZE))]
    theirs = [model(bench.pixels(each, norm[0], norm[1])) for each in (size, OTHER_SIZE)]
    return compared(name, torch.cat(ours), torch.cat(theirs))


def timm_rows(bench: Bench) -> Iterator[Row]:
    for name, options in TIMM_MODELS.items():
        sizes = {"embed_dim": 96, "depth": 2, "num_heads": 3, **options}
        model = scrambled(timm.create_model(name, num_classes=10, dynamic_img_size=True, **sizes))
        save_for_hf(model, bench.scratch / name, model_args=sizes, safe_serialization=True)
        data = model.pretrained_cfg
        yield at_both_sizes(bench, name, model, data["input_size"][1:], (data["mean"], data["std"]))


def logits_of(model: Any) -> Callable[[Any], Any]:
    options = {} if model.config.model_type.startswith("dinov2") else {"interpolate_pos_encoding": True}
    return lambda pixels: model(pixels, **options).logits


def transformers_rows(bench: Bench) -> Iterator[Row]:
    processor = transformers.ViTImageProcessorPil(image_mean=[0.4, 0.5, 0.6], image_std=[0.3, 0.2, 0.25])
    for name, (family, options) in TRANSFORMERS_MODELS.items():
        sizes = {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 3, "num_labels": 10}
        model = scrambled(getattr(transformers, name)(getattr(transformers, f"{family}Config")(**sizes, **options)))
        model.save_pretrained(bench.scratch / name)
        processor.save_pretrained(bench.scratch / name)
        yield at_both_sizes(bench, name, logits_of(model), (224, 224), (processor.image_mean, processor.image_std))


def export_rows(bench: Bench) -> Iterator[Row]:
    classes = len({file.parent for file in bench.files})
    twins = {
        "vit": timm.models.VisionTransformer(48, 8, num_classes=classes, embed_dim=64, depth=4, num_heads=2),
        "vrwkv7": Vrwkv("vrwkv7", image_size=48, patch_size=8, width=64, depth=4, classes=classes),
    }
    pixels = bench.pixels((48, 48), timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    for arch, twin in twins.items():
        run = bench.scratch / arch
        bench.keel(
            *("train", "quickstart", f"model.arch={arch}", "model.image_size=48", "model.patch_size=8", *ON_CPU),
            *(f"data.root={bench.folder}", "data.holdout=0", "train.batch_size=8", "train.steps=50", f"output={run}"),
        )
        ours = bench.logits(run, (48, 48))
        for file in (run.with_suffix(".pth"), run.with_suffix(".safetensors")):
            bench.keel("export", run, "--out", file)
            state = torch.load(file, weights_only=True) if file.suffix == ".pth" else load_file(file)
            twin.load_state_dict(state, strict=True)
            yield compared(f"{arch}, trained in Keel, as {file.suffix}", ours, twin.eval()(pixels))


def feature_rows(bench: Bench) -> Iterator[Row]:
    processor = transformers.AutoImageProcessor.from_pretrained(FEATURES, backend="pil")
    pixels = bench.pixels((224, 224), processor.image_mean, processor.image_std)
    tokens = transformers.AutoModel.from_pretrained(FEATURES)(pixels).last_hidden_state
    yield compared(f"{FEATURES}, class token", bench.embeddings(f"hf:{FEATURES}", (224, 224)), tokens[:, 0])
    both = bench.embeddings(f"hf:{FEATURES}", (224, 224), "model.pool=class_mean")
    yield compared(f"{FEATURES}, mean patch", both[:, tokens.size(2) :], tokens[:, 1:].mean(1))


def pooler_rows(bench: Bench, name: str, weights: str, model: Any, processor: Any) -> Iterator[Row]:
    """At the model's size, at one that ends in parts of patches, and from photographs that each side resizes itself."""
    is_rotary = model.config.model_type == "dinov3_vit"
    options = {} if is_rotary else {"interpolate_pos_encoding": True}
    side = model.config.image_size
    for size, settings in (((side, side), []), ((100, 170), ["model.image_size=100,170"])):
        theirs = model(bench.pixels(size, processor.image_mean, processor.image_std), **options).pooler_output
        yield compared(f"{name}, {size[0]} x {size[1]}", bench.embeddings(weights, size, *settings), theirs)
    if is_rotary:  # whose processor resizes in floating point, and Keel in 8 bits
        return
    out = bench.scratch / "embeddings.npy"
    bench.keel("embed", weights, *bench.chosen, "--out", out, "data.exif=false", *ON_CPU)
    theirs = model(**processor([opened(file) for file in bench.chosen], return_tensors="pt")).pooler_output
    yield compared(f"{name}, from JPEG files", torch.from_numpy(np.load(out)), theirs)


def random_teacher_rows(bench: Bench) -> Iterator[Row]:
    for name, (model_class, processor_class, options) in RANDOM_TEACHERS.items():
        kind = getattr(transformers, model_class)
        model = scrambled(kind(kind.config_class(**options)))
        size = {"size": {"height": 384, "width": 384}} if "image_size" in options else {}
        processor = getattr(transformers, processor_class)(**size)
        model.save_pretrained(bench.scratch / name, max_shard_size="100MB")
        processor.save_pretrained(bench.scratch / name)
        yield from pooler_rows(bench, f"{name}, random", str(bench.scratch / name), model, processor)


def teacher_rows(bench: Bench) -> Iterator[Row]:
    for name in bench.teachers:
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
        yield from pooler_rows(bench, name, f"hf:{name}", getattr(model, "vision_model", model), processor)


def classifier_rows(bench: Bench) -> Iterator[Row]:
    processor = transformers.AutoImageProcessor.from_pretrained(CLASSIFIER, backend="pil")
    model = transformers.AutoModelForImageClassification.from_pretrained(CLASSIFIER)
    theirs = model(bench.pixels((224, 224), processor.image_mean, processor.image_std)).logits
    yield compared(f"{CLASSIFIER}, logits", bench.logits(f"hf:{CLASSIFIER}", (224, 224)), theirs)

    ids = timm.data.ImageNetInfo().label_names()
    guesses = (int(model(**processor(opened(file), return_tensors="pt")).logits.argmax()) for file in bench.files)
    right = sum(ids[guess] == file.parent.name for guess, file in zip(guesses, bench.files, strict=True))
    score = figures_of([bench.program, "eval", f"hf:{CLASSIFIER}", "--json", f"data.root={bench.folder}", *ON_CPU])
    gap = abs(round(score["top1"] * score["images"] / 100) - right)
    name = f"{CLASSIFIER}, images right of {len(bench.files)}"
    yield gap <= 1 and score["images"] == len(bench.files), [name, str(gap), str(right)]


PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "timm": timm_rows,
    "transformers": transformers_rows,
    "export": export_rows,
    "features": feature_rows,
    "classifier": classifier_rows,
    "random-teachers": random_teacher_rows,
    "teachers": teacher_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "scripts/compare-weights.sh",
        description=__doc__,
        epilog=f"The parts features and classifier download {FEATURES} and {CLASSIFIER}, 430 MB in all, and "
        "teachers downloads 2.3 GB by default.",
    )
    parser.add_argument("folder", type=Path, help="some ImageNet images, in folders named by WordNet id")
    parser.add_argument("--images", type=count, default=8, help="on which outputs are compared (default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    parser.add_argument(
        "--teachers", nargs="+", default=TEACHERS, metavar="OWNER/NAME", help="any DINOv3, CLIP or SigLIP on the hub"
    )
    parser.add_argument("--keel", default="keel", help=argparse.SUPPRESS)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, Path(scratch))
        for part in args.only:
            say(f"comparing: {part}")
            rows.extend(PARTS[part](bench))
    if print_verdicts(["Weights", "Largest difference", "Largest value"], rows):
        fail("some results differ.", "See the rows that are marked NO.")


if __name__ == "__main__":
    main()
