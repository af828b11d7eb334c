"""python detect.py WEIGHTS [DETECTOR...]: trains small detectors on a Keel backbone until their loss has halved.

The data is a few generated images of different sizes, which each batch pads. Needs transformers and scipy.
"""

import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import timm
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.ops import FeaturePyramidNetwork, box_convert, masks_to_boxes
from torchvision.transforms.functional import pil_to_tensor, to_tensor

import keel_torch
from shapes import CLASSES, draw_scene

BACKBONE = "trained_in_keel"
WIDTH = 32  # of every detector's own layers
MOST_EPOCHS = 150


class Sample(NamedTuple):
    image: Tensor  # normalised as the backbone's were
    labels: Tensor
    boxes: Tensor
    masks: Tensor


Loss = Callable[[list[Sample]], Tensor]


def make_batches(preprocessing: keel_torch.Preprocessing) -> list[list[Sample]]:
    rng, samples = random.Random(1), []
    for _ in range(8):
        scene = draw_scene(rng, rng.randrange(44, 62), rng.randrange(66, 92), rng.randint(1, 2))
        masks = torch.cat([pil_to_tensor(mask) for mask in scene.masks])
        image = preprocessing.normalize(to_tensor(scene.image))
        samples.append(Sample(image, torch.tensor(scene.labels), masks_to_boxes(masks), masks))
    return [samples[:4], samples[4:]]


def padded(planes: list[Tensor]) -> list[Tensor]:
    """With zeros on the right and below, to the size of the largest."""
    height, width = (max(x.shape[axis] for x in planes) for axis in (-2, -1))
    return [F.pad(x, (0, width - x.shape[-1], 0, height - x.shape[-2])) for x in planes]


def padded_images(batch: list[Sample]) -> dict[str, Tensor]:
    images = [sample.image for sample in batch]
    is_image = padded([torch.ones_like(image[0], dtype=torch.long) for image in images])
    return {"pixel_values": torch.stack(padded(images)), "pixel_mask": torch.stack(is_image)}


class BackboneWithFpn(nn.Module):
    """torchvision's detectors want named maps of one width."""

    def __init__(self) -> None:
        super().__init__()
        self.body = timm.create_model(BACKBONE, features_only=True)
        self.out_channels = WIDTH
        self.fpn = FeaturePyramidNetwork(self.body.feature_info.channels(), WIDTH)

    def forward(self, images: Tensor) -> Any:
        return self.fpn({str(level): x for level, x in enumerate(self.body(images))})


def mask_rcnn() -> tuple[nn.Module, Loss]:
    classes = len(CLASSES) + 1  # 0 is the background
    model = detection.MaskRCNN(
        BackboneWithFpn(),
        min_size=56,
        max_size=96,
        image_mean=[0, 0, 0],
        image_std=[1, 1, 1],
        rpn_anchor_generator=detection.rpn.AnchorGenerator([[16], [24], [32], [48]], [[0.5, 1, 2]] * 4),
        rpn_pre_nms_top_n_train=100,
        rpn_post_nms_top_n_train=32,
        box_batch_size_per_image=16,
        box_head=detection.faster_rcnn.TwoMLPHead(WIDTH * 7 * 7, 64),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(64, classes),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(WIDTH, [WIDTH], 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(WIDTH, 16, classes),
    )

    def loss(batch: list[Sample]) -> Tensor:
        targets = [{"labels": s.labels + 1, "boxes": s.boxes, "masks": s.masks.byte()} for s in batch]
        return sum(model([sample.image for sample in batch], targets).values())

    return model, loss


def mask2former() -> tuple[nn.Module, Loss]:
    config = transformers.Mask2FormerConfig(
        backbone_config=transformers.TimmBackboneConfig(backbone=BACKBONE, out_indices=[0, 1, 2, 3]),
        num_labels=len(CLASSES),
        num_queries=8,
        hidden_dim=WIDTH,
        feature_size=2 * WIDTH,
        mask_feature_size=WIDTH,
        num_attention_heads=2,
        encoder_layers=1,
        encoder_feedforward_dim=64,
        decoder_layers=2,
        dim_feedforward=64,
        train_num_points=256,
    )
    model = transformers.Mask2FormerForUniversalSegmentation(config)

    def loss(batch: list[Sample]) -> Tensor:
        masks = padded([sample.masks.float() for sample in batch])
        return model(**padded_images(batch), mask_labels=masks, class_labels=[s.labels for s in batch]).loss

    return model, loss


def deformable_detr() -> tuple[nn.Module, Loss]:
    config = transformers.DeformableDetrConfig(
        backbone_config=transformers.TimmBackboneConfig(backbone=BACKBONE, out_indices=[1, 2, 3]),
        num_labels=len(CLASSES),
        num_queries=8,
        num_feature_levels=3,
        d_model=WIDTH,
        encoder_layers=1,
        encoder_attention_heads=2,
        encoder_ffn_dim=64,
        decoder_layers=2,
        decoder_attention_heads=2,
        decoder_ffn_dim=64,
        dropout=0.0,
    )
    model = transformers.DeformableDetrForObjectDetection(config)

    def target(sample: Sample) -> dict[str, Tensor]:
        height, width = sample.image.shape[1:]
        boxes = box_convert(sample.boxes, "xyxy", "cxcywh") / torch.tensor([width, height, width, height])
        return {"class_labels": sample.labels, "boxes": boxes}

    return model, lambda batch: model(**padded_images(batch), labels=[target(sample) for sample in batch]).loss


DETECTORS = {"mask_rcnn": mask_rcnn, "mask2former": mask2former, "deformable_detr": deformable_detr}


def train(name: str, batches: list[list[Sample]]) -> str:
    torch.manual_seed(0)
    model, loss_of = DETECTORS[name]()
    model.train()
    backbone = next(module for module in model.modules() if isinstance(module, keel_torch.Backbone))
    stem = backbone.get_submodule(backbone.stem_name).weight
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)
    with torch.no_grad():
        first = sum(loss_of(batch).item() for batch in batches) / len(batches)
    for epoch in range(1, MOST_EPOCHS + 1):
        mean = 0.0
        for batch in batches:
            optimizer.zero_grad()
            loss = loss_of(batch)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
            if stem.grad is None or not stem.grad.any():
                sys.exit(f"{name}: no gradient reached the backbone's stem.")
            optimizer.step()
            mean += loss.item() / len(batches)
        if mean <= first / 2:
            steps = epoch * len(batches)
            return f"{name}: loss {first:.3f} to {mean:.3f} in {steps} steps, stem gradient {stem.grad.norm():.1e}"
    sys.exit(f"{name}: the loss went only from {first:.3f} to {mean:.3f}.")


def main(weights: str, *names: str) -> None:
    keel_torch.register(BACKBONE, weights)
    batches = make_batches(keel_torch.load(weights).preprocessing)
    for name in names or DETECTORS:
        print(train(name, batches), flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(DETECTORS):
        sys.exit(f"usage: python detect.py WEIGHTS [{'|'.join(DETECTORS)}]...")
    main(*sys.argv[1:])
