"""The scans of keel_torch.ops in standard operators. Each is one Scan node, which takes all directions at once."""

import math
from collections.abc import Sequence

from torch import Tensor

from ._graph import Value

_BEFORE_THE_FIRST = -(2**63)  # where a reversed Slice ends
_NO_KEY = -1e38


class _Orders:
    """Moves between tokens [B, T, ...] and the steps [T, B, G, ...] of G orders, without tables of indices.

    An order is (columns, reverse), as the operators take it.
    """

    def __init__(self, like: Value, *orders: tuple[int, bool]) -> None:
        self.length, self.orders = like.shape[1], orders

    def steps(self, tokens: Value | Sequence[Value], *sizes: int) -> Value:
        """`tokens` is one tensor for all orders, or one for each."""
        each = [tokens] * len(self.orders) if isinstance(tokens, Value) else tokens
        parts = []
        for x, (columns, reverse) in zip(each, self.orders, strict=True):
            x = x.reshape(0, self.length // columns, columns, math.prod(sizes)).permute(2, 1, 0, 3)
            parts.append(_flipped(x.reshape(self.length, -1, 1, *sizes), reverse))
        return parts[0].op("Concat", *parts[1:], axis=2) if parts[1:] else parts[0]

    def tokens(self, steps: Value, *sizes: int) -> list[Value]:
        """One tensor for each order."""
        parts = steps.split([1] * len(self.orders), 2) if self.orders[1:] else [steps]
        return [
            _flipped(y, reverse)
            .reshape(columns, self.length // columns, -1, math.prod(sizes))
            .permute(2, 1, 0, 3)
            .reshape(0, self.length, *sizes)
            for y, (columns, reverse) in zip(parts, self.orders, strict=True)
        ]


def _flipped(x: Value, reverse: bool) -> Value:
    return x.op("Slice", [-1], [_BEFORE_THE_FIRST], [0], [-1]) if reverse else x


def _decay(w: Value) -> Value:
    return w.exp().op("Neg").exp()


def wkv4(w: Tensor, u: Tensor, k: Value, v: Value) -> Value:
    """The state is the softmax's numerator and denominator, divided by exp(top), the largest weight so far."""
    graph, (_, length, width) = k.graph, k.shape
    orders = _Orders(k, (1, False), (1, True))
    keys, terms = (x.reshape(0, length, 1, width) for x in (k, v))
    terms = terms.op("Pad", [0, 0, 0, 0, 0, 0, 1, 0], 1)  # v and 1

    def step(top: Value, sums: Value, key: Value, term: Value) -> list[Value]:
        new_top = (top - w).op("Max", key)
        # In this order, the rounding of top - w does not add up over the tokens.
        return [new_top, sums * (top - new_top - w).exp() + term * (key - new_top).exp(), top, sums]

    states = [graph.for_each_image(_NO_KEY, 2, 1, width), graph.for_each_image(0, 2, 2, width)]
    top, sums = graph.scan(step, states, [orders.steps(keys, 1, width), orders.steps(terms, 2, width)])
    tops = [keys + u, *orders.tokens(top, 1, width)]
    top = graph.op("Max", *tops)
    own, before, after = (
        x * (t - top).exp() for x, t in zip([terms, *orders.tokens(sums, 2, width)], tops, strict=True)
    )
    numerator, denominator = (own + before + after).split([1, 1], 2)
    y: Value = numerator / denominator
    return y.reshape(0, length, width)


def wkv6(r: Value, k: Value, v: Value, w: Value, u: Tensor, columns: int, reverse: bool) -> Value:
    """The state is key by value. The scan runs both ways, so `reverse` changes nothing."""
    graph, (_, _, heads, n) = r.graph, r.shape
    orders, row, column = _Orders(r, (columns, False), (columns, True)), (heads, 1, n), (heads, n, 1)

    def step(state: Value, r: Value, k: Value, v: Value, decay: Value) -> list[Value]:
        return [state * decay + k @ v, r @ state]

    steps = [orders.steps(x, *sizes) for x, sizes in ((r, row), (k, column), (v, row), (_decay(w), column))]
    (y,) = graph.scan(step, [graph.for_each_image(0, 2, heads, n, n)], steps)
    before, after = orders.tokens(y, heads, n)
    return before + after + (r * k).op("Mul", u).op("ReduceSum", [-1]) * v


def wkv7(r: Value, w: Value, k: Value, v: Value, a: Value, b: Value, columns: int, reverse: bool) -> Value:
    """The state is key by value."""
    graph, (_, _, heads, n) = r.graph, r.shape
    orders = _Orders(r, (columns, reverse))

    def step(state: Value, r: Value, v: Value, a: Value, decay: Value, k: Value, b: Value) -> list[Value]:
        state = state * decay + b @ (a @ state) + k @ v
        return [state, r @ state]

    steps = [orders.steps(x, heads, 1, n) for x in (r, v, a)] + [
        orders.steps(x, heads, n, 1) for x in (_decay(w), k, b)
    ]
    (y,) = graph.scan(step, [graph.for_each_image(0, 1, heads, n, n)], steps)
    return orders.tokens(y, heads, n)[0]


def selective_scan(u: Value, x: Value, dt_weight: Tensor, dt_bias: Tensor, a: Tensor, d: Tensor, columns: int) -> Value:
    """The state is [B, G, N, E]."""
    graph, (directions, channels, n), rank = u.graph, a.shape, dt_weight.shape[2]
    orders = _Orders(u, *((columns if g % 2 else 1, g % 4 >= 2) for g in range(directions)))
    rho, b, c = orders.steps(x.split([1] * directions, 2), 1, rank + 2 * n).split([rank, n, n], -1)
    delta = (rho @ dt_weight.mT + dt_bias[:, None]).op("Softplus")
    drive, states = delta * orders.steps(u, 1, channels), [graph.for_each_image(0, directions, n, channels)]

    def step(h: Value, delta: Value, drive: Value, b: Value, c: Value) -> list[Value]:
        h = h * (delta * a.mT).exp() + b * drive
        return [h, c @ h]

    if n > 1:
        (y,) = graph.scan(step, states, [delta, drive, b.reshape(0, 0, 0, n, 1), c])
    else:  # the states of all tokens are no larger than y, so most of the work can leave the loop
        (h,) = graph.scan(lambda h, decay, new: [h * decay + new] * 2, states, [(delta * a.mT).exp(), b * drive])
        y = c * h
    return graph.op("Sum", u * d.sum(0), *orders.tokens(y, channels))
