"""For sm_90: one thread keeps a ring of LDS stages filled by TMA, while warpgroups multiply them with wgmma.

The ring runs on from tile to tile, so in a persistent instance the next tile loads during this one's epilogue.
"""

from ckgen.lang import Workgroup, comment, loop, otherwise, pipeline, when


@pipeline(copies="tma")
def warp_specialised(work: Workgroup) -> None:
    ring = work.ring()
    stage = ring.first_stage()

    with when(work.is_consumer):
        for tile in work.tiles():
            gemm = work.warpgroup_gemm()
            comment("main loop; one product stays in flight, so the stage to release is the one before")
            for step in loop(tile.steps):
                stage.wait_until_full()
                gemm.start(stage)
                gemm.wait(in_flight=1)
                with when(step > 0):
                    stage.release_previous()
                stage.advance()

            comment("tail")
            gemm.wait()
            with when(tile.steps > 0):
                stage.release_previous()
            work.store(tile, gemm)

    with otherwise(), when(work.is_producer):
        comment("preload, as far ahead as the ring allows")
        for tile in work.tiles():
            a, b = work.tma_copies(tile)
            for _ in loop(tile.steps):
                stage.wait_until_empty()
                a.load(stage)
                b.load(stage)
                a.advance()
                b.advance()
                stage.advance()
