"""One LDS buffer, with the next step's tiles loading into registers while this step's are multiplied."""

from ckgen.lang import Workgroup, comment, loop, pipeline, sync_lds


@pipeline()
def single_buffer(work: Workgroup) -> None:
    tile = work.tile()
    a, b = work.copies(tile)
    gemm = work.gemm(a, b)

    comment("preload; it is masked, so a tile without steps multiplies zeros")
    a.read()
    b.read()
    a.write()
    b.write()

    comment("main loop")
    for _ in loop(tile.steps - 1):
        a.advance()
        b.advance()
        a.read()
        sync_lds()
        b.read()
        gemm.run()
        sync_lds()
        a.write()
        b.write()

    comment("tail")
    sync_lds()
    gemm.run()
    work.store(tile, gemm)
