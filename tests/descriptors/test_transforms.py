"""Each transform against numpy's own operation on the table of offsets, in which -1 is padding."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckgen.descriptors import Descriptor, Embed, Freeze, Merge, Pad, PassThrough, Slice, Unmerge, Xor
from ckgen.errors import InputError
from ckgen.ir.expr import Scope, Var
from ckgen.ir.functions import evaluate
from ckgen.testing import BrokenLaw, check_matches, check_symbolic_agrees, descriptors, transforms


def with_numpy(table, names, transform):
    """A transform's dimensions come last, so those that it consumes are moved there first."""
    kept = [name for name in names if name not in transform.lower]
    table = table.transpose([names.index(name) for name in (*kept, *transform.lower)])
    outer = table.shape[: len(kept)]
    match transform:
        case Pad(_, before, after):
            return np.pad(table, [(0, 0)] * len(kept) + [(before, after)], constant_values=-1)
        case Slice(_, start, length):
            return table[..., start : start + length]
        case Freeze(_, position):
            return table[..., position]
        case Unmerge(_, into):
            return table.reshape(*outer, *into.values())
        case Merge():
            return table.reshape(*outer, -1)
        case Embed(_, into, start):
            table = table.copy()[..., start:]
            lengths, steps = zip(*into.values(), strict=True)
            strides = table.strides[:-1] + tuple(step * table.itemsize for step in steps)
            return np.lib.stride_tricks.as_strided(table, outer + lengths, strides)
        case Xor(_, _, count):
            columns = [table[..., np.arange(table.shape[-2]) ^ by % count, by] for by in range(table.shape[-1])]
            return np.stack(columns, axis=-1)
    assert isinstance(transform, PassThrough)
    return table


@settings(max_examples=300)
@given(descriptors(most_transforms=0), st.data())
def test_chains_of_transforms_agree_with_numpy(descriptor, data):
    strides = [8 * descriptor.tensor_strides[name] for name in descriptor.lengths]
    table = np.lib.stride_tricks.as_strided(np.arange(10_000), tuple(descriptor.lengths.values()), strides)
    for _ in range(4):
        transform = data.draw(transforms(descriptor.lengths))
        table, descriptor = with_numpy(table, list(descriptor.lengths), transform), descriptor.transform(transform)
        check_matches(descriptor, table)


@settings(max_examples=300)
@given(descriptors(most_transforms=7))
def test_symbolic_and_numeric_evaluation_agree(descriptor):
    check_symbolic_agrees(descriptor)


@given(st.tuples(*[st.integers(1, 6)] * 3), st.integers(0, 3))
def test_lengths_may_arrive_at_run_time(shape, padding):
    def view(rows, columns, channels, pad):
        tensor = Descriptor.packed({"c": channels, "h": rows, "w": columns})
        return tensor.transform(Pad("h", pad, pad), Merge(("h", "w", "c"), "i"))

    symbols = [Var(name, 1, 99, scope=Scope.HOST) for name in "hwc"] + [Var("pad", 0, 9, scope=Scope.HOST)]
    fixed, position = view(*shape, padding), Var("i", 0, 10**6)
    bindings = dict(zip(symbols, (*shape, padding), strict=True)) | {position: np.arange(fixed.lengths["i"])}
    offset, valid = (evaluate(part, bindings) for part in view(*symbols).locate({"i": position}))
    check_matches(fixed, np.where(valid, offset, -1))


def test_a_pad_on_the_wrong_side_breaks_the_law():
    table = with_numpy(np.arange(4), ["i"], Pad("i", 1, 2))
    with pytest.raises(BrokenLaw, match="at i=1: the offset is -1, not 0"):
        check_matches(Descriptor.packed({"i": 4}).transform(Pad("i", 2, 1)), table)


def test_a_transform_that_treats_symbols_differently_breaks_the_law():
    @dataclass(frozen=True)
    class TwoFaced(PassThrough):
        def to_lower(self, index, lengths):
            position = index[self.into]
            return {self.dimension: position if isinstance(position, np.ndarray) else position // 2 * 2}

    with pytest.raises(BrokenLaw, match=r"at j=1: .* is 0, but numpy gives 1"):
        check_symbolic_agrees(Descriptor.packed({"i": 4}).transform(TwoFaced("i", "j")))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (Pad("i", -1, 0), "use Slice"),
        (Slice("i", 2, 5), "Pad it first"),
        (Freeze("i", 6), "Pad it first"),
        (Embed("i", {"a": (3, -1)}, 1), "Pad it first"),
        (Unmerge("i", {"a": 4, "b": 2}), "does not multiply"),
        (Xor("i", "j", 4), "power of two and divides"),
        (Merge(("i", "i"), "a"), "different dimensions"),
        (PassThrough("i", "j"), "rename one"),
    ],
)
def test_a_transform_that_does_not_fit_is_refused(transform, message):
    with pytest.raises(InputError, match=message):
        Descriptor.packed({"i": 6, "j": 2}).transform(transform)
