"""Builds an ONNX graph from expressions."""

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

OPSET = 17  # the first with LayerNormalization
INPUT = "images"


@dataclasses.dataclass(frozen=True)
class Value:
    """A float32 tensor of the graph. One that stands for a tensor of the model has its `shape`, at a batch of 1."""

    graph: "Graph"
    name: str
    shape: tuple[int, ...] = ()

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.op("MatMul", other)

    def exp(self) -> "Value":
        return self.op("Exp")

    def reshape(self, *sizes: int) -> "Value":
        """A size of 0 keeps that of the input, which is how the batch stays free."""
        return self.op("Reshape", sizes)

    def permute(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def split(self, sizes: Sequence[int], axis: int) -> list["Value"]:
        return self.graph.node("Split", [self, sizes], len(sizes), axis=axis)


class Graph:
    """An operand is a Value, or a constant: a Tensor, a number (float32), or a sequence of integers (int64)."""

    def __init__(self, image_size: tuple[int, int]) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[Any, ...], onnx.TensorProto] = {}
        self._numbers = itertools.count()
        self.images = Value(self, INPUT, (1, 3, *image_size))
        self._batch = self.images.op("Shape", end=1)

    def node(self, kind: str, operands: Sequence[Any], outputs: int, **attributes: Any) -> list[Value]:
        results = [self._new_value(kind) for _ in range(outputs)]
        inputs = [x.name if isinstance(x, Value) else self._constant(x) for x in operands]
        self._nodes.append(helper.make_node(kind, inputs, [y.name for y in results], **attributes))
        return results

    def op(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        return self.node(kind, operands, 1, **attributes)[0]

    def for_each_image(self, x: Any, *sizes: int) -> Value:
        """Broadcasts to [B, *sizes]."""
        return self.op("Expand", x, self.op("Concat", self._batch, sizes, axis=0))

    def scan(
        self, step: Callable[..., Sequence[Value]], states: Sequence[Value], sequences: Sequence[Value]
    ) -> list[Value]:
        """Loops along the first axis of `sequences`, and returns the stacked outputs of the steps.

        `step` takes the states and one element of each sequence, and returns the next states and then its outputs.
        """
        outer, self._nodes = self._nodes, []
        inputs = [self._new_value("step") for _ in (*states, *sequences)]
        outputs: list[Value] = []
        for y in step(*inputs):
            outputs.append(y.op("Identity") if y in inputs + outputs else y)  # each output needs a name of its own
        body = helper.make_graph(self._nodes, "step", [_declared(x) for x in inputs], [_declared(y) for y in outputs])
        self._nodes = outer
        results = self.node("Scan", [*states, *sequences], len(outputs), body=body, num_scan_inputs=len(sequences))
        return results[len(states) :]

    def model(self, result: Value, name: str) -> onnx.ModelProto:
        """The model whose output is `result`, under that name, without what it does not depend on."""
        nodes, needed = [helper.make_node("Identity", [result.name], [name])], {result.name}
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(node.input, *(inner.input for each in node.attribute for inner in each.g.node))
        images, output = (_declared(x, ["batch", *x.shape[1:]]) for x in (self.images, Value(self, name, result.shape)))
        model = helper.make_model_gen_version(
            helper.make_graph(nodes[::-1], "keel", [images], [output]),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="keel-torch",
        )
        model.graph.initializer.extend(tensor for tensor in self._constants.values() if tensor.name in needed)
        return model

    def _new_value(self, kind: str) -> Value:
        return Value(self, f"{kind}_{next(self._numbers)}")

    def _constant(self, x: Tensor | float | Sequence[int]) -> str:
        """Equal constants are stored once, so that all layers share one table of rotary positions."""
        dtype = torch.int64 if isinstance(x, Sequence) else torch.float32
        array = torch.as_tensor(x, dtype=dtype).detach().contiguous().numpy()
        key = (dtype, array.shape, hashlib.sha256(array).digest())
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, self._new_value("constant").name)
        return str(self._constants[key].name)


def _declared(x: Value, shape: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(x.name, onnx.TensorProto.FLOAT, shape)
