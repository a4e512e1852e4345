"""CPU time and peak memory of reading a MIOpen log.

python benchmarks/reading.py [LINES]
"""

from __future__ import annotations

import resource
import sys
import tempfile
import time
from pathlib import Path

from ckgen.inputs import read_problems

LINE = (
    "MIOpen(HIP) {}: Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 -n 128 -c {} -H 56 -W 56 -k 64 "
    "-y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 4 -t 1\n"
)
DISTINCT = 500


def main() -> None:
    lines = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "miopen.log")
        with log.open("w") as file:
            file.writelines(LINE.format(number / 1000, 1 + number % DISTINCT) for number in range(lines))
        start = time.process_time()
        found = read_problems([str(log)])
        seconds, size = time.process_time() - start, log.stat().st_size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{sum(case.repeats for case in found.cases):,} commands ({size / 2**20:.0f} MiB), {len(found.cases)} cases")
    print(f"{seconds:.1f} s, peak memory {peak:.0f} MiB")


if __name__ == "__main__":
    main()
