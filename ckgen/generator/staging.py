"""Choosing the LDS layouts and copies of a pipeline whose threads stage the operands."""

from __future__ import annotations

import math

from ckgen.blocks.copy_plan import Source, plan_copy
from ckgen.blocks.gemm_plan import plan_gemm
from ckgen.blocks.lds_tile import LdsTile
from ckgen.blocks.plan import ThreadStaging
from ckgen.config.instance import Instance
from ckgen.config.options import as_text
from ckgen.descriptors import LdsLayout
from ckgen.descriptors.views import Gemm, View
from ckgen.dtypes import WIDEST_ACCESS
from ckgen.errors import InputError
from ckgen.targets import Target
from ckgen.targets.matrix import MatrixInstruction


def source_of(view: View) -> Source:
    axis = view.row_axis
    across, along = view.widest_vector(axis), view.widest_vector("k")
    prefers_k = (along, view.is_contiguous("k")) > (across, view.is_contiguous(axis))
    return Source("k" if prefers_k else "mn", {"mn": across, "k": along})


def plan_thread_staging(
    gemm: Gemm, instance: Instance, target: Target, instruction: MatrixInstruction, threads: int
) -> ThreadStaging:
    rows, columns, depth = instance.tile
    dtype = gemm.a.buffer.dtype
    if (rows + columns) * depth * dtype.bytes > target.lds_bytes:
        raise InputError(
            f"tile = {as_text(instance.tile)} needs at least {(rows + columns) * depth * dtype.bytes} bytes of LDS, "
            f"and {target} has {target.lds_bytes}; use a smaller tile"
        )
    copies = []
    for name, view, length, options in (("a", gemm.a, rows, instance.a), ("b", gemm.b, columns, instance.b)):
        source = source_of(view)
        layout = options.layout or _usual_layout(target, source, dtype.bytes, depth)
        try:
            layout.descriptor(length, depth)
        except InputError as error:
            raise InputError(f"layout of {name}: {error}") from None
        copies.append(plan_copy(name, LdsTile(layout, length, depth, dtype), threads, source, options))
    a, b = copies
    return ThreadStaging(a, b, plan_gemm(target, instruction, instance.waves, a.tile, b.tile))


def _usual_layout(target: Target, source: Source, size: int, depth: int) -> LdsLayout:
    k1 = math.gcd(WIDEST_ACCESS // size, depth)
    if source.preferred_dim == "k":
        return LdsLayout(k1, row_padding=2 * k1)
    if target.has_transposing_read or size == 4:
        return LdsLayout(1, row_padding=k1)
    return LdsLayout(k1, period=8, period_padding=k1 // 2)
