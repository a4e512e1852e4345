"""How fast a sweep scores: `python -m benchmarks.sweep`.

Each row is a whole `ckgen sweep --top 0` in a new process, start-up included, on the layer of benchmarks.main_loops.
A candidate is a pair of a choice for A and one for B, so the choices are the work and the candidates what it covers.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import time

LAYER = ("--input", "128,256,14,14", "--weight", "256,256,3,3", "--padding", "1", "--instance", "tile_128x128x32")
TILES = ("--vary", "tile=64x64x32,128x64x32,128x128x32,128x256x32,128x128x64", "--vary", "mfma=16,32")
SPACES = {
    "built in, gfx942, backward weight": ("--target", "gfx942", "--direction", "weight"),
    "built in, gfx950, backward data": ("--target", "gfx950", "--direction", "data"),
    "built in, sm_90, backward weight": ("--target", "sm_90", "--direction", "weight"),
    "10 tilings x all layouts, gfx942": ("--target", "gfx942", "--direction", "weight", "--vary", "layout=all", *TILES),
}


def main(jobs: int) -> None:
    print(f"{'space':<36} {'choices':>8} {'candidates':>11} {'wall s':>7} {'CPU s':>6}")
    for name, flags in SPACES.items():
        command = [sys.executable, "-m", "ckgen", "sweep", *LAYER, *flags, "--top=0", "--restart", "--json"]
        wall, cpu = time.perf_counter(), sum(os.times()[2:4])
        report = json.loads(subprocess.run([*command, f"--jobs={jobs}"], check=True, stdout=subprocess.PIPE).stdout)
        wall, cpu = time.perf_counter() - wall, sum(os.times()[2:4]) - cpu
        choices = sum(report["scored_choices"].values())
        print(f"{name:<36} {choices:>8,} {report['valid_candidates']:>11,} {wall:>7.1f} {cpu:>6.1f}", flush=True)
    print(f"Peak memory of a process: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    main(parser.parse_args().jobs)
