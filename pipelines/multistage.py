"""For gfx950 and sm_90: copies go straight to a ring of LDS buffers, several steps ahead, and use no registers."""

from ckgen.lang import Index, Workgroup, comment, interleave, loop, pipeline, sync_lds


@pipeline(copies="async")
def multistage(work: Workgroup) -> None:
    tile = work.tile()
    a, b = work.async_copies(tile)
    gemm = work.gemm(a, b)
    stages = work.stages

    def start_next(buffer: Index) -> None:
        a.start(buffer)
        b.start(buffer)
        work.commit_copies()
        a.advance()
        b.advance()

    comment("preload all buffers but one")
    for buffer in range(stages - 1):
        start_next(buffer)
    oldest, free = work.buffer_index(0), work.buffer_index(stages - 1)

    comment("main loop; after the barrier this step's tiles are whole, and the last step's buffer is free")
    for _ in loop(tile.steps):
        work.wait_for_copies(in_flight=stages - 2)
        sync_lds()
        start_next(free.index)
        gemm.run(oldest.index)
        interleave()
        oldest.advance()
        free.advance()

    comment("tail: the copies that ran past the last step must land before the epilogue reuses LDS")
    work.wait_for_copies()
    work.store(tile, gemm)
