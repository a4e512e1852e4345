"""A stand-in for libamdhip64 whose GPUs are emulators.

It gets what a real runtime gets, a code object and argument bytes, and nothing else. As on a GPU, a launch only joins a
queue, and a fault is reported by a later call.
"""

import ctypes
import os
import struct
from unittest import mock

import numpy as np

from ckgen.devices import hip as hip_device
from ckgen.devices.base import KernelCall
from ckgen.devices.emulator import Emulator
from ckgen.errors import KernelFault
from ckgen.toolchain import Binary
from ckgen.toolchain.code_object import CodeObject
from ckgen.toolchain.disassemble import disassemble
from tests.devices.stand_in import INT, POINTER, SIZE, UINT, Runtime, put, read

TARGETS = ("gfx942", "gfx90a", "gfx1100")
MEMORY_BYTES = 1 << 30
MILLISECONDS_A_LAUNCH = 0.5
"""The stand-in's clock only counts launches."""
INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE, NO_BINARY = 1, 2, 101, 209
NOT_FOUND, NOT_READY, ILLEGAL_ADDRESS = 500, 600, 700
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
BUFFER_POINTER, BUFFER_SIZE, END = 1, 2, 3
# Offsets in hipDeviceProp_tR0600.
SHARED_BYTES, COMPUTE_UNITS, L2_BYTES, ARCHITECTURE = 296, 388, 616, 1160


class HipRuntime(Runtime):
    prefix = "hip"

    def __init__(self):
        super().__init__()
        self.current, self.last_error, self.launches = 0, 0, 0
        self.emulators = [Emulator() for _ in TARGETS]
        self.handles, self.next_handle, self.queue, self.event_times = {}, 2**40, [], {}

    @property
    def emulator(self):
        return self.emulators[self.current]

    def finished(self, status):
        self.last_error = status or self.last_error
        return status

    def _new_handle(self, out, value):
        self.next_handle += 8
        self.handles[self.next_handle] = value
        put(out, POINTER, self.next_handle)

    def hipGetLastError(self):
        self.last_error = 0

    def hipGetDeviceCount(self, out: POINTER):
        put(out, INT, len(TARGETS))

    def hipGetDevice(self, out: POINTER):
        put(out, INT, self.current)

    def hipSetDevice(self, ordinal: INT):
        if not 0 <= ordinal < len(TARGETS):
            return INVALID_DEVICE
        self.current = ordinal
        return 0

    def hipGetDevicePropertiesR0600(self, out: POINTER, ordinal: INT):
        for offset, text in ((0, f"Stand-in {ordinal}"), (ARCHITECTURE, f"{TARGETS[ordinal]}:sramecc+:xnack-")):
            ctypes.memmove(out + offset, text.encode().ljust(256, b"\0"), 256)
        put(out + SHARED_BYTES, SIZE, 64 << 10)
        put(out + COMPUTE_UNITS, INT, 304)
        put(out + L2_BYTES, INT, 4 << 20)

    def hipMemGetInfo(self, free: POINTER, total: POINTER):
        put(free, SIZE, MEMORY_BYTES)
        put(total, SIZE, MEMORY_BYTES)

    def hipMalloc(self, out: POINTER, size: SIZE):
        return OUT_OF_MEMORY if size > MEMORY_BYTES else put(out, POINTER, size and self.emulator.allocate(size))

    def hipFree(self, address: POINTER):
        return self.hipDeviceSynchronize() or self.emulator.free(address)

    def hipMemcpy(self, destination: POINTER, source: POINTER, size: SIZE, kind: INT):
        """Like a real copy, it does not wait for a non-blocking stream."""
        if kind == HOST_TO_DEVICE:
            self.emulator.upload(destination, np.frombuffer(ctypes.string_at(source, size), np.uint8))
        elif kind == DEVICE_TO_HOST:
            ctypes.memmove(destination, self.emulator.download(source, size).tobytes(), size)
        return 0 if kind in (HOST_TO_DEVICE, DEVICE_TO_HOST) else INVALID_VALUE

    def hipMemset(self, address: POINTER, byte: INT, size: SIZE):
        emulator = self.emulator
        self.queue.append(lambda: emulator.fill(address, size, byte))

    def hipDeviceSynchronize(self):
        queue, self.queue = self.queue, []
        try:
            for work in queue:
                work()
        except KernelFault as fault:
            print(fault)
            return ILLEGAL_ADDRESS
        return 0

    def hipStreamSynchronize(self, stream: POINTER):
        return INVALID_VALUE if stream and stream not in self.handles else self.hipDeviceSynchronize()

    hipEventSynchronize = hipStreamSynchronize

    def hipStreamCreate(self, out: POINTER):
        self._new_handle(out, None)

    hipEventCreate = hipStreamCreate

    def hipStreamDestroy(self, handle: POINTER):
        del self.handles[handle]

    hipEventDestroy = hipModuleUnload = hipStreamDestroy

    def hipEventRecord(self, event: POINTER, stream: POINTER):
        launches = self.launches
        self.queue.append(lambda: self.event_times.update({event: MILLISECONDS_A_LAUNCH * launches}))
        return 0 if event in self.handles and stream in self.handles else INVALID_VALUE

    def hipEventElapsedTime(self, out: POINTER, start: POINTER, stop: POINTER):
        if stop not in self.event_times:
            return NOT_READY
        return put(out, ctypes.c_float, self.event_times[stop] - self.event_times[start])

    def hipModuleLoadData(self, out: POINTER, image: POINTER):
        # No size is passed: an ELF file ends with its section table.
        table, entry_size, count = struct.unpack_from("<Q10xHH", ctypes.string_at(image, 64), 40)
        code = ctypes.string_at(image, table + entry_size * count)
        code_object = CodeObject(code)
        if code_object.target != TARGETS[self.current]:
            return NO_BINARY
        module = self.emulator.load(Binary(code_object.target, code, disassemble(code)))
        return self._new_handle(out, (module, {kernel.name: kernel for kernel in code_object.kernels}))

    def hipModuleGetFunction(self, out: POINTER, handle: POINTER, name: ctypes.c_char_p):
        module, kernels = self.handles[handle]
        return self._new_handle(out, (module, kernels[name.decode()])) if name.decode() in kernels else NOT_FOUND

    def hipModuleLaunchKernel(
        self,
        function: POINTER,
        grid_x: UINT,
        grid_y: UINT,
        grid_z: UINT,
        block_x: UINT,
        block_y: UINT,
        block_z: UINT,
        lds_bytes: UINT,
        stream: POINTER,
        parameters: POINTER,
        extra: POINTER,
    ):
        module, kernel = self.handles[function]
        first, buffer, second, size, last = read(extra, POINTER, 5)
        assert (parameters, first, second, last, block_y, block_z) == (0, BUFFER_POINTER, BUFFER_SIZE, END, 1, 1)
        if block_x > 1024 or 0 in (grid_x, grid_y, grid_z) or (stream and stream not in self.handles):
            return INVALID_VALUE
        data = ctypes.string_at(buffer, read(size, SIZE, 1)[0])
        arguments = tuple(np.frombuffer(data, f"u{width}", 1, offset)[0] for offset, width in kernel.parameters)
        call = KernelCall(kernel.name, (grid_x, grid_y, grid_z), block_x, arguments, lds_bytes)
        self.launches += 1
        return self.queue.append(lambda: module.launch(call))


def install(library):
    """`library` is lib/libamdhip64.so under a folder that stands for ROCm."""
    runtime = HipRuntime()
    runtime.attach(library, HipRuntime.names())
    hip_device.KERNEL_DRIVER = library
    # Only while the bindings find their library: hiprtc and llvm-objdump come from the real ROCM_PATH.
    with mock.patch.dict(os.environ, ROCM_PATH=str(library.parents[1])):
        hip_device.list_gpus()
    return runtime
