"""Timing on a real GPU."""

from ckgen.timing.bench import Bench, Contender
from ckgen.timing.events import time_with_events
from ckgen.timing.peers import CUDNN, peer_of, peer_refusal
from ckgen.timing.roofline import floor_microseconds

__all__ = ["CUDNN", "Bench", "Contender", "floor_microseconds", "peer_of", "peer_refusal", "time_with_events"]
