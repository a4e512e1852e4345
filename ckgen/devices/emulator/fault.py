"""What instructions raise. The scheduler adds where it happened, and raises `KernelFault`."""


class Fault(Exception):
    def __init__(self, cause: str, wave: int | None = None, lane: int | None = None) -> None:
        """`wave` counts through the batch; without one, the first running wave is blamed."""
        super().__init__(cause)
        self.cause, self.wave, self.lane = cause, wave, lane
