"""Output that cannot be written does not look like a failed check."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def instances_into(output):
    command = [sys.executable, "-m", "ckgen", "instances"]
    return subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        done = instances_into(pipe)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_gets_one_message():
    with Path("/dev/full").open("w") as full:
        done = instances_into(full)
    assert done.returncode == 2
    assert done.stderr.startswith("error: cannot write the output: No space left")
    assert done.stderr.count("\n") == 1
