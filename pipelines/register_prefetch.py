"""One LDS buffer and two sets of registers, so that a global load has two steps' time to arrive."""

from ckgen.lang import Workgroup, comment, interleave, loop, pipeline, sync_lds, when


@pipeline()
def register_prefetch(work: Workgroup) -> None:
    tile = work.tile()
    a, b = work.copies(tile, register_sets=2)
    gemm = work.gemm(a, b)

    def read_and_advance(into: int) -> None:
        a.read(into)
        b.read(into)
        a.advance()
        b.advance()

    def write(source: int) -> None:
        a.write(source)
        b.write(source)
        sync_lds()

    comment("preload two steps")
    read_and_advance(0)
    read_and_advance(1)

    comment("main loop, two steps at a time because registers cannot be indexed")
    pairs = (tile.steps - 1) // 2
    for _ in loop(pairs, name="pair"):
        for registers in (0, 1):
            write(registers)
            gemm.run()
            read_and_advance(registers)
            interleave()
            sync_lds()

    comment("tail of one or two steps; a tile with none multiplies zeros")
    write(0)
    gemm.run()
    with when(tile.steps - 2 * pairs > 1):
        sync_lds()
        write(1)
        gemm.run()
    work.store(tile, gemm)
