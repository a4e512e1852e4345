"""Two LDS buffers: one is multiplied while the other is filled, so a step needs only one barrier."""

from ckgen.lang import Workgroup, comment, interleave, loop, maximum, pipeline, sync_lds


@pipeline()
def double_buffer(work: Workgroup) -> None:
    tile = work.tile()
    a, b = work.copies(tile, buffers=2)
    gemm = work.gemm(a, b)

    def read_next() -> None:
        a.advance()
        b.advance()
        a.read()
        b.read()

    comment("preload: the first step into LDS, and the second into registers")
    a.read()
    b.read()
    a.write(buffer=0)
    b.write(buffer=0)
    read_next()

    comment("main loop")
    for step in loop(tile.steps - 1):
        sync_lds()
        gemm.run(buffer=step % 2)
        a.write(buffer=(step + 1) % 2)
        b.write(buffer=(step + 1) % 2)
        read_next()
        interleave()

    comment("tail")
    sync_lds()
    gemm.run(buffer=maximum(tile.steps - 1, 0) % 2)
    work.store(tile, gemm)
