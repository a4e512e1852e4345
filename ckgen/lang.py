"""The kernel language: all that a pipeline file imports. See docs/pipelines.md."""

from ckgen.blocks.workgroup import Workgroup, pipeline
from ckgen.ir.trace import comment, loop, otherwise, sync_lds, when

__all__ = ["Workgroup", "comment", "loop", "otherwise", "pipeline", "sync_lds", "when"]
