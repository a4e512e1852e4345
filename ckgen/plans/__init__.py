"""Plans: built once for a problem, and executed many times. See docs/plans.md."""

from ckgen.plans.conv_plan import ConvPlan

__all__ = ["ConvPlan"]
