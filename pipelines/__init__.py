"""Gridwise pipelines, one a file, written in `ckgen.lang`."""
