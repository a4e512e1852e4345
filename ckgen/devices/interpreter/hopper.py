"""What TMA's copies and wgmma do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ckgen.devices.interpreter import matrix, tensor_maps
from ckgen.devices.interpreter.accessors import (
    accessors_of,
    each_thread,
    lds_addresses,
    owners_of,
    require_previous_kernel,
)
from ckgen.devices.interpreter.lanes import WARPGROUP, WAVE, Array, Lanes, Misstep, first
from ckgen.devices.interpreter.mbarriers import MBARRIER_BYTES
from ckgen.devices.interpreter.memory import cells, global_cells
from ckgen.devices.interpreter.ordering import Accessors
from ckgen.devices.interpreter.tensor_maps import CHUNK
from ckgen.devices.interpreter.threads import Threads
from ckgen.dtypes import FP32
from ckgen.ir import statements as ir
from ckgen.ir.memory import LdsAddress


def find_mbarrier(threads: Threads, address: LdsAddress, lanes: Lanes, initialised: bool = True) -> Array:
    batch, addresses = threads.batch, lds_addresses(threads, address, lanes)
    batch.lds.check(address.region, addresses, MBARRIER_BYTES, MBARRIER_BYTES)
    which = batch.mbarriers.find(lanes, addresses[:, 0])
    if initialised:
        batch.mbarriers.require_initialised(lanes, which)
    return which


def tma_load(threads: Threads, statement: ir.TmaLoad, lanes: Lanes) -> None:
    require_previous_kernel(threads, lanes)
    batch, region = threads.batch, statement.destination.region
    tensor_map, data = batch.arguments.tensor_maps[statement.tensor_map.name]
    if tensor_map.swizzle not in (0, row := tensor_map.box[0] * tensor_map.dtype.bytes):
        raise Misstep(f"the interpreter has no model of rows of {row} bytes under a swizzle of {tensor_map.swizzle}")
    indices = np.stack([lanes.pick(threads.index(index)) for index in statement.coordinates + statement.taps], axis=1)
    boxes = tensor_maps.read_boxes(tensor_map, data, *np.hsplit(indices, [len(statement.coordinates)]))
    if tensor_map.tf32:
        boxes = matrix.rounded_to_tf32(boxes.view(np.float32))
    size, start = tensor_maps.box_bytes(tensor_map), lds_addresses(threads, statement.destination, lanes)
    batch.clocks.tick(statement)
    batch.lds.check(region, start, size, matrix.LINE)
    which, shadow = find_mbarrier(threads, statement.barrier, lanes), batch.lds.shadows[region]
    places = tensor_maps.swizzled(start + np.arange(0, size, CHUNK), tensor_map.swizzle)
    for is_across in (False, True)[: 1 + statement.multicast]:
        by = replace(each_thread(lanes), group=lanes.group ^ is_across, is_across=is_across)
        if is_across:
            batch.reach_into(by.group)
        barriers = batch.mbarriers.in_groups(which, by.group)
        shadow.write(by, shadow.cells(by.group, start, size), batch.mbarriers.agent(barriers))
        batch.lds.store(by.group, places, CHUNK, boxes)
        batch.mbarriers.deliver(barriers, size)


def tma_store(threads: Threads, statement: ir.TmaStore, lanes: Lanes) -> None:
    require_previous_kernel(threads, lanes)
    batch, region, by = threads.batch, statement.source.region, each_thread(lanes)
    if (early := threads.has_unpublished_writes.reshape(-1, WAVE)[owners_of(lanes) // WAVE]).any():
        raise Misstep("TMA reads LDS that this wave has written, with no publish_to_tma in between", first(early)[0])
    tensor_map, data = batch.arguments.tensor_maps[statement.tensor_map.name]
    size, start = tensor_maps.box_bytes(tensor_map), lds_addresses(threads, statement.source, lanes)
    batch.clocks.tick(statement)
    batch.lds.check(region, start, size, matrix.LINE)
    read = (shadow := batch.lds.shadows[region]).cells(by.group, start, size)
    shadow.start_async_read(by, read)
    boxes = batch.lds.load(by.group, tensor_maps.swizzled(start + np.arange(0, size, CHUNK), tensor_map.swizzle), CHUNK)
    coordinates = np.stack([lanes.pick(threads.index(index)) for index in statement.coordinates], axis=1)
    (offsets, valid), element = tensor_maps.box_elements(tensor_map, coordinates), tensor_map.dtype.bytes
    batch.store(global_cells(data, element), offsets[valid], cells(boxes, element)[valid.reshape(-1)])

    def finish(done: Array) -> None:
        batch.clocks.tick(statement)
        shadow.finish_async_read(by[done], read[done])

    threads.tma_stores.start(statement, owners_of(lanes), finish)
    threads.tma_stores.commit(owners_of(lanes))


def wgmma(threads: Threads, statement: ir.Wgmma, lanes: Lanes) -> None:
    lanes.require_whole(WARPGROUP, "warpgroup")
    batch, sums = threads.batch, statement.accumulator
    if statement.columns not in range(8, 257, 8) or (sums.dtype, sums.width) != (FP32, 4):
        raise Misstep("wgmma takes 8 to 256 columns in steps of 8, and sums in slots of four fp32")
    if statement.inputs == FP32 and not (statement.a.k_major and statement.b.k_major):
        raise Misstep("wgmma takes TF32 only in rows along K")
    if sums.registers in threads.unfenced:
        raise Misstep(f"no wgmma_begin lies between the last write of {sums.registers.name} and this product")
    by = Accessors(lanes.group[::WARPGROUP], lanes.wave[::WARPGROUP], waves=WARPGROUP // WAVE)
    batch.clocks.tick(statement)
    sides, reads = [], []
    for operand, length in ((statement.a, 64), (statement.b, statement.columns)):
        region, starts = operand.address.region, lds_addresses(threads, operand.address, lanes).reshape(-1, WARPGROUP)
        if (differs := starts != starts[:, :1]).any():
            raise Misstep("the threads of a warpgroup disagree on a wgmma operand's address", *first(differs.ravel()))
        row = operand.row_bytes
        chunks = matrix.wgmma_chunks(starts[:, 0], length, operand.k_major, row, operand.box_bytes)
        rows, shadow = chunks[:, :, :: row // CHUNK].reshape(len(starts), -1) & -row, batch.lds.shadows[region]
        with accessors_of(WARPGROUP):
            batch.lds.check(region, rows, row, row)
            reads.append((shadow, shadow.cells(by.group, rows, row)))
            shadow.start_async_read(by, reads[-1][1])
        data = batch.lds.load(by.group, tensor_maps.swizzled(chunks.reshape(len(starts), -1), row), CHUNK)
        side = matrix.widen(data.view(statement.inputs.numpy)).reshape(*chunks.shape[:2], -1)
        side = matrix.cut_to_tf32(side) if statement.inputs == FP32 else side
        sides.append(side if operand.k_major else side.transpose(0, 2, 1))
    threads.add_product(sums, sides[0] @ sides[1].transpose(0, 2, 1), lanes)

    def finish(done: Array) -> None:
        batch.clocks.tick(statement)
        for shadow, read in reads:
            shadow.finish_async_read(by[done], read[done])

    threads.wgmmas.start(statement, by.group, finish)
