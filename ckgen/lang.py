"""The kernel language: all that a pipeline file imports. See docs/pipelines.md."""

from ckgen.blocks.scheduling import interleave
from ckgen.blocks.workgroup import Workgroup, pipeline
from ckgen.ir.expr import Index
from ckgen.ir.functions import maximum
from ckgen.ir.trace import comment, loop, otherwise, sync_lds, when

__all__ = [
    "Index",
    "Workgroup",
    "comment",
    "interleave",
    "loop",
    "maximum",
    "otherwise",
    "pipeline",
    "sync_lds",
    "when",
]
