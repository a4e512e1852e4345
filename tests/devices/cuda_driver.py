"""A stand-in for libcuda. It keeps memory on the host and records launches and tensor maps, but runs no kernel."""

import ctypes
from types import SimpleNamespace

from tests.devices.stand_in import INT, LAUNCH_MICROSECONDS, POINTER, SIZE, UINT, Runtime, put, read

EXPORTS = ["cuGetProcAddress_v2", "cuCtxGetCurrent", "cuLaunchKernelEx", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"]
CONTEXT, STREAM = 0xC0, 0x5700
MEMORY_BYTES = 1 << 30
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT = 1, 2, 201
ATTRIBUTES = {16: 132, 38: 50 << 20, 75: 9, 76: 0, 97: 227 << 10}


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", UINT * 3),
        ("block", UINT * 3),
        ("shared", UINT),
        ("stream", POINTER),
        ("attributes", POINTER),
        ("count", UINT),
    )


class CudaDriver(Runtime):
    prefix = "cu"

    def __init__(self):
        super().__init__()
        self.contexts, self.memory, self.functions, self.lds_limits = [], {}, [], {}
        self.maps, self.launches, self.parameter_bytes = [], [], []

    def new_stream(self):
        return STREAM

    def allocate_for_pytorch(self, gpu, size):
        block = ctypes.create_string_buffer(size + 256)
        address = -(-ctypes.addressof(block) // 256) * 256
        self.memory[address] = block
        return address

    def cuGetProcAddress_v2(self, name: ctypes.c_char_p, out: POINTER):
        put(out, POINTER, self.address_of(name.decode()) if name.decode() in self.callbacks else 0)

    def cuInit(self):
        pass

    def cuDriverGetVersion(self, out: POINTER):
        put(out, INT, 13000)

    def cuDeviceGetCount(self, out: POINTER):
        put(out, INT, 1)

    def cuDeviceGet(self, out: POINTER, ordinal: INT):
        put(out, INT, ordinal)

    def cuDeviceGetName(self, out: POINTER):
        ctypes.memmove(out, b"Stand-in H100\0", 14)

    def cuDeviceGetAttribute(self, out: POINTER, attribute: INT):
        put(out, INT, ATTRIBUTES[attribute])

    def cuDevicePrimaryCtxRetain(self, out: POINTER):
        put(out, POINTER, CONTEXT)

    def cuCtxPushCurrent(self, context: POINTER):
        self.contexts.append(context)

    def cuCtxPopCurrent(self, out: POINTER):
        put(out, POINTER, self.contexts.pop())

    cuCtxPushCurrent_v2, cuCtxPopCurrent_v2 = cuCtxPushCurrent, cuCtxPopCurrent

    def cuCtxGetCurrent(self, out: POINTER):
        put(out, POINTER, self.contexts[-1] if self.contexts else 0)

    def cuCtxSynchronize(self):
        pass

    def cuMemGetInfo(self, free: POINTER, total: POINTER):
        put(free, SIZE, MEMORY_BYTES - sum(map(len, self.memory.values())))
        put(total, SIZE, MEMORY_BYTES)

    def cuMemAlloc(self, out: POINTER, size: SIZE):
        if self.contexts != [CONTEXT]:
            return INVALID_CONTEXT
        if not 0 < size <= MEMORY_BYTES:
            return OUT_OF_MEMORY if size else INVALID_VALUE
        return put(out, POINTER, self.allocate_for_pytorch(0, size))

    def cuMemFree(self, address: POINTER):
        return 0 if self.memory.pop(address, None) else INVALID_VALUE

    def cuMemcpyHtoD(self, destination: POINTER, source: POINTER, size: SIZE):
        ctypes.memmove(destination, source, size)

    cuMemcpyDtoH = cuMemcpyHtoD

    def cuMemsetD8(self, address: POINTER, byte: ctypes.c_uint8, size: SIZE):
        ctypes.memset(address, byte, size)

    def cuStreamCreate(self, out: POINTER):
        put(out, POINTER, STREAM)

    cuEventCreate = cuStreamCreate

    def cuStreamSynchronize(self):
        pass

    cuStreamDestroy = cuEventDestroy = cuEventRecord = cuEventSynchronize = cuModuleUnload = cuStreamSynchronize

    def cuEventElapsedTime(self, out: POINTER):
        put(out, ctypes.c_float, 0.25)

    def cuModuleLoadData(self, out: POINTER, image: POINTER):
        put(out, POINTER, 1)
        return 0 if ctypes.string_at(image, 4) == b"\x7fELF" else INVALID_VALUE

    def cuModuleGetFunction(self, out: POINTER, module: POINTER, name: ctypes.c_char_p):
        self.functions.append(name.decode())
        put(out, POINTER, len(self.functions))

    def cuFuncSetAttribute(self, function: POINTER, attribute: INT, value: INT):
        assert attribute == 8
        self.lds_limits[function] = value

    def cuLaunchKernelEx(self, address: POINTER, function: POINTER, parameters: POINTER, extra: POINTER):
        config = LaunchConfig.from_address(address)
        if extra or config.block[0] > 1024 or config.shared > self.lds_limits.get(function, 48 << 10):
            return INVALID_VALUE
        pointers = read(parameters, POINTER, len(self.parameter_bytes))
        launch = SimpleNamespace(
            kernel=self.functions[function - 1],
            shape=(*config.grid, *config.block, config.shared),
            stream=config.stream,
            attribute=read(config.attributes, INT, 3)[::2] if config.count else None,
            arguments=list(map(ctypes.string_at, pointers, self.parameter_bytes)),
        )
        self.spend(config.stream, LAUNCH_MICROSECONDS)
        return self.launches.append(launch)

    def cuTensorMapEncodeTiled(
        self,
        out: POINTER,
        dtype: INT,
        rank: UINT,
        address: POINTER,
        lengths: POINTER,
        strides: POINTER,
        box: POINTER,
        steps: POINTER,
        interleave: INT,
        swizzle: INT,
    ):
        return self._encode(out, dtype, rank, address, lengths, strides, read(box, UINT, rank), steps, swizzle)

    def cuTensorMapEncodeIm2col(
        self,
        out: POINTER,
        dtype: INT,
        rank: UINT,
        address: POINTER,
        lengths: POINTER,
        strides: POINTER,
        lower: POINTER,
        upper: POINTER,
        channels: UINT,
        pixels: UINT,
        steps: POINTER,
        interleave: INT,
        swizzle: INT,
    ):
        box = [read(lower, INT, rank - 2), read(upper, INT, rank - 2), channels, pixels]
        return self._encode(out, dtype, rank, address, lengths, strides, box, steps, swizzle)

    def _encode(self, out, dtype, rank, address, lengths, strides, box, steps, swizzle):
        tensor = (dtype, address, read(lengths, POINTER, rank), read(strides, POINTER, rank - 1))
        self.maps.append((*tensor, box, read(steps, UINT, rank), swizzle))
        ctypes.memset(out, 0xFF, 128)
        return INVALID_VALUE if address % 16 else 0


def install(library):
    driver = CudaDriver()
    driver.attach(library, EXPORTS)
    return driver
