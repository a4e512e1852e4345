"""Timing on a real GPU."""

from ckgen.timing.bench import Bench, Contender
from ckgen.timing.cudnn import CUDNN, cudnn_refusal
from ckgen.timing.events import time_with_events
from ckgen.timing.roofline import floor_microseconds

__all__ = ["CUDNN", "Bench", "Contender", "cudnn_refusal", "floor_microseconds", "time_with_events"]
