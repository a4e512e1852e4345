"""Block primitives: copies, GEMMs and epilogues that a whole workgroup performs."""
