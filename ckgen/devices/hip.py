"""AMD GPUs. Tested against a stand-in for the HIP runtime; it has not run on AMD hardware."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ckgen.devices.base import DeviceError, GpuInfo, KernelCall, NoDriverError, OutOfMemoryError
from ckgen.devices.hip_library import DEVICE_TO_HOST, HOST_TO_DEVICE, OVERRIDE, PROPERTIES, HipLibrary
from ckgen.devices.script import STREAM, Script
from ckgen.errors import InputError, UnavailableError
from ckgen.toolchain.binary import Binary
from ckgen.toolchain.code_object import CodeObject

KERNEL_DRIVER = Path("/dev/kfd")
"""ROCm reaches every GPU through this file, so without it no runtime is loaded unless the user names one."""

_WORK_ITEM_LIMIT = 2**32
_PREPARED_LAUNCHES = 256
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 3
"""The markers in the `extra` list of hipModuleLaunchKernel."""
_Place = tuple[int, int]
"""The number of one of a call's addresses, and a distance from it."""


@functools.cache
def runtime() -> HipLibrary:
    """The one runtime that ckgen uses in this process."""
    if not KERNEL_DRIVER.exists() and not os.environ.get(OVERRIDE):
        raise NoDriverError(f"no AMD GPU driver is loaded ({KERNEL_DRIVER} is missing); install amdgpu")
    return HipLibrary.find()


def _properties(ordinal: int) -> Any:
    properties = np.zeros(1, PROPERTIES)
    runtime().call("hipGetDevicePropertiesR0600", properties.ctypes.data, ordinal)
    return properties[0]


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def list_gpus() -> list[GpuInfo]:
    """The GPUs that HIP sees. Raises `UnavailableError` with the reason if there is no usable runtime."""
    try:
        count = runtime().call("hipGetDeviceCount")
    except DeviceError as error:
        raise UnavailableError(
            f"{error} in {runtime().path}; check rocminfo, HIP_VISIBLE_DEVICES, and that you may write to "
            f"{KERNEL_DRIVER}, as members of the group render may"
        ) from None
    found = []
    for ordinal in range(count):
        properties = _properties(ordinal)
        # Features follow the name: gfx942:sramecc+:xnack-. Our code objects suit any setting of them.
        target = _text(properties["gcnArchName"]).split(":")[0]
        name = _text(properties["name"]) or f"AMD {target}"
        found.append(GpuInfo(name, target, ordinal, int(properties["multiProcessorCount"])))
    return found


class HipDevice:
    def __init__(self, ordinal: int = 0) -> None:
        gpus = list_gpus()
        if not 0 <= ordinal < len(gpus):
            raise UnavailableError(f"there is no AMD GPU number {ordinal}; this machine has {len(gpus)}")
        properties = _properties(ordinal)
        self.name, self.target, self.ordinal = gpus[ordinal].name, gpus[ordinal].target, ordinal
        self.compute_units = gpus[ordinal].compute_units
        self.cache_bytes = int(properties["l2CacheSize"])
        self.lds_bytes = int(properties["sharedMemPerBlock"])

    def call(self, function: str, *arguments: object) -> Any:
        """A checked runtime call on this GPU, from any thread. The caller's current GPU is put back."""
        library = runtime()
        current = library.call("hipGetDevice")
        if current == self.ordinal:
            return library.call(function, *arguments)
        library.call("hipSetDevice", self.ordinal)
        try:
            return library.call(function, *arguments)
        finally:
            library.call("hipSetDevice", current)

    def free_bytes(self) -> int:
        return int(self.call("hipMemGetInfo")[0])

    def allocate(self, size: int) -> int:
        try:
            return int(self.call("hipMalloc", max(size, 1)))
        except OutOfMemoryError:
            raise OutOfMemoryError.of(self, size) from None

    def free(self, address: int) -> None:
        self.call("hipFree", int(address))

    def upload(self, address: int, data: NDArray[np.uint8]) -> None:
        if data.size:
            packed = np.ascontiguousarray(data)
            self.call("hipMemcpy", int(address), packed.ctypes.data, packed.nbytes, HOST_TO_DEVICE)

    def fill(self, address: int, size: int, byte: int) -> None:
        if size:
            self.call("hipMemset", int(address), byte, size)
            self.synchronize(0)  # It may return early, and a non-blocking stream would not wait for it.

    def download(self, address: int, size: int) -> NDArray[np.uint8]:
        self.synchronize()
        data = np.empty(size, np.uint8)
        if size:
            self.call("hipMemcpy", data.ctypes.data, int(address), size, DEVICE_TO_HOST)
        return data

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self.call("hipDeviceSynchronize")
        else:
            self.call("hipStreamSynchronize", int(stream))

    def is_capturing(self, stream: int) -> bool:
        return bool(self.call("hipStreamIsCapturing", int(stream)))

    def time(self, work: Callable[[int], None]) -> float:
        with ExitStack() as cleanup:
            stream = self.call("hipStreamCreate")
            cleanup.callback(self.call, "hipStreamDestroy", stream)
            start, stop = events = [self.call("hipEventCreate") for _ in range(2)]
            for event in events:
                cleanup.callback(self.call, "hipEventDestroy", event)
            self.call("hipEventRecord", start, stream)
            work(stream)
            self.call("hipEventRecord", stop, stream)
            self.call("hipEventSynchronize", stop)
            return 1e3 * float(self.call("hipEventElapsedTime", start, stop))

    def load(self, binary: Binary) -> HipModule:
        if binary.target != self.target:
            raise InputError(f"{self.name} cannot run code for {binary.target}; compile for {self.target}")
        runtime().warn_of_conflict()
        return HipModule(self, binary)


class _PreparedLaunch:
    """Everything that hipModuleLaunchKernel takes but the stream."""

    def __init__(self, call: KernelCall, function: int, arguments: bytearray, offsets: Sequence[int]) -> None:
        self.call, self.arguments, self.offsets = call, arguments, offsets
        shape = (*call.grid, call.threads, 1, 1, call.dynamic_lds_bytes)
        self.function_and_shape = (function, *map(int, shape))
        self._buffer = (ctypes.c_char * len(arguments)).from_buffer(arguments)
        self.start = ctypes.addressof(self._buffer)
        self._size = ctypes.c_size_t(len(arguments))
        self.extra = (ctypes.c_void_p * 5)(
            _BUFFER_POINTER, self.start, _BUFFER_SIZE, ctypes.addressof(self._size), _END
        )

    def copy(self) -> _PreparedLaunch:
        return _PreparedLaunch(self.call, self.function_and_shape[0], bytearray(self.arguments), self.offsets)

    def explain(self, error: DeviceError) -> NoReturn:
        call = self.call
        raise DeviceError(f"{error} for {call.kernel} with grid {call.grid} and {call.threads} threads") from None


class HipModule:
    """Kernels that stay loaded until `unload`, because a graph may outlive every Python reference to its kernels."""

    def __init__(self, device: HipDevice, binary: Binary) -> None:
        self._device = device
        self._kernels = {kernel.name: kernel for kernel in CodeObject(binary.code).kernels}
        # The runtime may keep pointers into the image.
        self._image = ctypes.create_string_buffer(binary.code, len(binary.code))
        self._handle = device.call("hipModuleLoadData", ctypes.addressof(self._image))
        self._functions = {
            name: device.call("hipModuleGetFunction", self._handle, name.encode()) for name in self._kernels
        }
        self._prepared = functools.lru_cache(_PREPARED_LAUNCHES)(self._prepare)

    def launch(self, call: KernelCall, stream: int = 0) -> None:
        """Queues a kernel in stream order, whatever `overlaps_previous` says: HIP has no early start."""
        if 0 in call.grid:
            return
        launch = self._prepared(call)
        try:
            self._device.call("hipModuleLaunchKernel", *launch.function_and_shape, int(stream), None, launch.extra)
        except DeviceError as error:
            launch.explain(error)

    def bind(self, calls: Sequence[tuple[KernelCall, Mapping[int, _Place]]]) -> BoundLaunches:
        """Prepares launches for repeated use. Each call comes with the places of the arguments that hold an address."""
        runtime().warn_of_conflict()
        return BoundLaunches(self._device.ordinal, [(self._prepare(call), places) for call, places in calls])

    def unload(self) -> None:
        """Frees the code, once the launches so far have ended."""
        self._device.synchronize()
        self._prepared.cache_clear()
        self._kernels.clear()
        if self._handle is not None:
            handle, self._handle = self._handle, None
            self._device.call("hipModuleUnload", handle)

    def _prepare(self, call: KernelCall) -> _PreparedLaunch:
        """Lays the arguments out as the code object's metadata says."""
        if call.kernel not in self._kernels:
            raise InputError(f"the module has no kernel {call.kernel}; it has {', '.join(self._kernels) or 'none'}")
        kernel, device = self._kernels[call.kernel], self._device
        if (lds_bytes := kernel.lds_bytes + call.dynamic_lds_bytes) > device.lds_bytes:
            raise InputError(
                f"{call.kernel} asks for {lds_bytes} bytes of LDS but {device.name} gives a workgroup "
                f"{device.lds_bytes}; use a smaller tile or fewer stages"
            )
        if call.grid[0] * call.threads >= _WORK_ITEM_LIMIT:
            raise InputError(
                f"{call.grid[0]} workgroups of {call.threads} pass HIP's 2^32 threads; use a smaller batch"
            )
        values = [np.asarray(argument).tobytes() for argument in call.arguments]
        if (given := [len(value) for value in values]) != (sizes := [size for _, size in kernel.parameters]):
            raise InputError(f"{call.kernel} takes arguments of {sizes} bytes, not {given}")
        end = max((offset + size for offset, size in kernel.parameters), default=0)
        buffer = bytearray(-(-end // 8) * 8)
        for (offset, size), value in zip(kernel.parameters, values, strict=True):
            buffer[offset : offset + size] = value
        return _PreparedLaunch(call, self._functions[call.kernel], buffer, [offset for offset, _ in kernel.parameters])


class BoundLaunches:
    """Launches that are prepared once and then get only new addresses and streams. Safe in threads.

    The runtime copies a kernel's arguments as it launches or captures it, so they can be overwritten straight after.
    This is a plan's hot path, so it calls the runtime's functions directly.
    """

    def __init__(self, ordinal: int, launches: Sequence[tuple[_PreparedLaunch, Mapping[int, _Place]]]) -> None:
        self._library, self._ordinal, self._lock = runtime(), ordinal, threading.Lock()
        self._prepared, self._launches = launches, [launch for launch, _ in launches]
        self._pointers = [
            (place, ctypes.c_uint64.from_buffer(launch.arguments, launch.offsets[argument]))
            for launch, places in launches
            for argument, place in places.items()
        ]
        self._current = ctypes.c_int()

    def __call__(self, addresses: tuple[int, ...], stream: int) -> None:
        library, functions = self._library, self._library.functions
        with self._lock:
            if status := functions["hipGetDevice"](self._current):
                library.fail("hipGetDevice", status)
            if is_foreign := self._current.value != self._ordinal:
                library.call("hipSetDevice", self._ordinal)
            try:
                for (place, distance), pointer in self._pointers:
                    pointer.value = addresses[place] + distance
                for launch in self._launches:
                    if status := functions["hipModuleLaunchKernel"](
                        *launch.function_and_shape, stream, None, launch.extra
                    ):
                        library.fail("hipModuleLaunchKernel", status)
            except DeviceError as error:
                launch.explain(error)
            finally:
                if is_foreign:
                    library.call("hipSetDevice", self._current.value)

    def add_to(self, script: Script, numbers: Sequence[int]) -> bool:
        """Adds these launches, whose addresses have `numbers` there. Whoever runs it makes their GPU current."""
        for original, places in self._prepared:
            script.owned.append(launch := original.copy())
            for argument, (place, distance) in places.items():
                script.blanks.append((launch.start + launch.offsets[argument], numbers[place], distance))
            arguments = *launch.function_and_shape, 0, 0, ctypes.addressof(launch.extra)
            *_, stream, _, _ = script.call(self._library.functions["hipModuleLaunchKernel"], *arguments)
            script.blanks.append((stream, STREAM, 0))
        return True
