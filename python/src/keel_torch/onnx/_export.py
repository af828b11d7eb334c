"""From a model to the bytes of an ONNX file that ONNX Runtime has run."""

import dataclasses
import json

import onnx
import onnxruntime
import torch

from ..models import Backbone
from ._graph import INPUT
from ._tracing import trace

TOLERANCE = 1e-4
MOST_BYTES = 2**31 - 1  # of one protobuf message
_REPORT = "Report this as a fault of keel-torch, and meanwhile use the model through keel_torch.load."


class ExportError(ValueError):
    """The message gives the cause and then the fix."""


def output_name(model: Backbone) -> str:
    return "logits" if model.num_classes else "embedding"


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ExportError(
            f"the model takes {size / 2**30:.2f} GiB in float32, and one ONNX file holds less than 2 GiB. Distil it "
            "into a smaller model with `keel distill`, or use it through keel_torch.load."
        )


def convert(model: Backbone) -> bytes:
    _check_size(sum(parameter.nbytes for parameter in model.parameters()))
    try:
        converted = trace(model, output_name(model))
    except NotImplementedError as error:
        raise ExportError(f"{error}. {_REPORT}") from error
    stored = model.preprocessing
    preprocessing = dataclasses.replace(
        stored, crop_ratio=stored.crop_ratio if stored.fit == "auto" else stored.kept_share
    )
    about = {
        "class_names": model.class_names,
        "multi_label": model.settings.multi_label,
        "preprocessing": dataclasses.asdict(preprocessing) | {"interpolation": stored.filter},
    }
    onnx.helper.set_model_props(converted, {key: json.dumps(value) for key, value in about.items()})
    _check_size(sum(part.ByteSize() for part in (*converted.graph.initializer, *converted.graph.node)))
    return bytes(converted.SerializeToString())


def check(converted: bytes, model: Backbone) -> float:
    """Returns how far ONNX Runtime is from PyTorch, at most, at batch 1 and 3.

    Raises ExportError above TOLERANCE, which is relative to the largest output where that is above 1.
    """
    pixels = torch.rand(3, 3, *model.settings.image_size, generator=torch.Generator().manual_seed(0))
    images = model.preprocessing.normalize(pixels)
    with torch.no_grad():
        expected = model(images)
    if not expected.isfinite().all():
        raise ExportError("the model gives a NaN or an infinity in PyTorch. Use weights from before the run diverged.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # an error is raised too
    try:
        onnx.checker.check_model(converted)
        session = onnxruntime.InferenceSession(converted, options, providers=["CPUExecutionProvider"])
        results = [torch.from_numpy(session.run(None, {INPUT: images[:batch].numpy()})[0]) for batch in (1, 3)]
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise ExportError(
            f"ONNX Runtime {onnxruntime.__version__} cannot run the converted model ({str(error).strip()}). Check the "
            "free memory, and run: pip install --upgrade onnx onnxruntime"
        ) from error
    difference = float((torch.cat(results) - torch.cat([expected[:1], expected])).abs().max())
    allowed = TOLERANCE * max(float(expected.abs().max()), 1)
    if not difference <= allowed:
        raise ExportError(
            f"ONNX Runtime's output differs from PyTorch's by {difference:.1e}, and {allowed:.1e} is allowed. {_REPORT}"
        )
    return difference
