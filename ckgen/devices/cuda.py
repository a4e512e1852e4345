"""NVIDIA GPUs, through the driver API of cuda-bindings."""

from __future__ import annotations

import ctypes
import functools
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ckgen.devices.base import DeviceError, GpuInfo, KernelCall, NoDriverError, OutOfMemoryError
from ckgen.devices.script import STREAM, Script, aligned_copy
from ckgen.devices.tensor_map import TensorMap
from ckgen.errors import InputError, KernelFault, UnavailableError
from ckgen.toolchain.binary import Binary

_OUT_OF_MEMORY = 2
_KERNEL_FAULTS = {700, 702, 710, *range(714, 720)}
"""The statuses of a kernel's fault. They poison the context, so any later call reports them."""
_TENSOR_MAP_BYTES = 128
_CONFIG_BYTES, _STREAM_IN_CONFIG = 56, 32
"""The size of a CUlaunchConfig, and the offset of its hStream."""
_OVERRUN_BIT = 1 << 21
"""The bit, in a tensor map's second word, that old drivers set wrongly for small tensors."""
_TENSOR_MAP_TYPES = {"fp16": "FLOAT16", "bf16": "BFLOAT16", "fp32": "FLOAT32"}
_SWIZZLES = {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}
_PREPARED_LAUNCHES = 256
_MOVED_BITS = 0x1F0
"""Flipping these changes an address's alignment, but keeps it a multiple of 16."""
_Place = tuple[int, int]
"""The number of one of a call's addresses, and a distance from it."""


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise NoDriverError("no NVIDIA driver is installed; CUDA 13 needs version 580 or later") from None


@functools.cache
def _driver() -> Any:
    _library()  # It fails in microseconds, where importing the bindings takes a tenth of a second.
    try:
        from cuda.bindings import driver

        (status,) = driver.cuInit(0)
    except ImportError:
        raise UnavailableError("an NVIDIA GPU needs cuda-bindings; run `pip install 'ckgen[cuda]'`") from None
    except RuntimeError as error:
        raise UnavailableError(f"the NVIDIA driver is unusable ({error}); install version 580 or later") from None
    if int(status):
        raise UnavailableError(f"the NVIDIA driver reports {status.name}; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return driver


def _checked(function: str, *arguments: object) -> Any:
    """Calls the driver, and returns what follows the status: a value, or a list if there is not exactly one."""
    status, *results = getattr(_driver(), function)(*arguments)
    if int(status):
        _fail(function, status)
    return results[0] if len(results) == 1 else results


def _fail(function: str, status: Any) -> NoReturn:
    if int(status) in _KERNEL_FAULTS:
        raise KernelFault(
            f"a kernel stopped with {status.name}, and this process cannot use the GPU again; "
            "rerun under compute-sanitizer to find the instruction"
        )
    if int(status) == _OUT_OF_MEMORY:
        raise OutOfMemoryError(f"the GPU has no memory left for {function}; stop other programs on it")
    raise DeviceError(f"{function} failed with {status.name}")


def _attribute(handle: object, name: str) -> int:
    attribute = getattr(_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(_checked("cuDeviceGetAttribute", attribute, handle))


def list_gpus() -> list[GpuInfo]:
    """The GPUs that CUDA sees, without a context. Raises `UnavailableError` if there is no usable driver."""
    found = []
    for ordinal in range(_checked("cuDeviceGetCount")):
        handle = _checked("cuDeviceGet", ordinal)
        name = _checked("cuDeviceGetName", 256, handle).split(b"\0")[0].decode()
        major, minor = (_attribute(handle, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        found.append(GpuInfo(name, f"sm_{major}{minor}", ordinal, _attribute(handle, "MULTIPROCESSOR_COUNT")))
    return found


class CudaDevice:
    """An NVIDIA GPU in its primary context, so that addresses and streams are shared with PyTorch, CuPy and JAX."""

    def __init__(self, ordinal: int = 0) -> None:
        gpus = list_gpus()
        if not 0 <= ordinal < len(gpus):
            raise UnavailableError(f"there is no NVIDIA GPU number {ordinal}; this machine has {len(gpus)}")
        handle = _checked("cuDeviceGet", ordinal)
        self.name, self.target, self.ordinal = gpus[ordinal].name, gpus[ordinal].target, ordinal
        self.compute_units = _attribute(handle, "MULTIPROCESSOR_COUNT")
        self.cache_bytes = _attribute(handle, "L2_CACHE_SIZE")
        self.lds_bytes = _attribute(handle, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._driver_version = _checked("cuDriverGetVersion")
        self.context = _checked("cuDevicePrimaryCtxRetain", handle)

    @contextmanager
    def made_current(self) -> Iterator[None]:
        """This GPU's context, in any thread. The caller's context is put back."""
        _checked("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            _checked("cuCtxPopCurrent")

    def call(self, function: str, *arguments: object) -> Any:
        """A checked driver call in this GPU's context."""
        with self.made_current():
            return _checked(function, *arguments)

    def free_bytes(self) -> int:
        return int(self.call("cuMemGetInfo")[0])

    def allocate(self, size: int) -> int:
        try:
            return int(self.call("cuMemAlloc", max(size, 1)))
        except OutOfMemoryError:
            raise OutOfMemoryError.of(self, size) from None

    def free(self, address: int) -> None:
        self.call("cuMemFree", int(address))

    # Copies and fills may return early, and a non-blocking stream would not wait for them: hence the waits.
    def upload(self, address: int, data: NDArray[np.uint8]) -> None:
        if data.size:
            packed = np.ascontiguousarray(data)
            self.call("cuMemcpyHtoD", int(address), packed.ctypes.data, packed.nbytes)
            self.synchronize(0)

    def fill(self, address: int, size: int, byte: int) -> None:
        if size:
            self.call("cuMemsetD8", int(address), byte, size)
            self.synchronize(0)

    def download(self, address: int, size: int) -> NDArray[np.uint8]:
        self.synchronize()
        data = np.empty(size, np.uint8)
        if size:
            self.call("cuMemcpyDtoH", data.ctypes.data, int(address), size)
        return data

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self.call("cuCtxSynchronize")
        else:
            self.call("cuStreamSynchronize", stream)

    def is_capturing(self, stream: int) -> bool:
        return bool(int(self.call("cuStreamIsCapturing", stream)))

    def time(self, work: Callable[[int], None]) -> float:
        with ExitStack() as cleanup:
            stream = self.call("cuStreamCreate", 0)
            cleanup.callback(self.call, "cuStreamDestroy", stream)
            start, stop = events = [self.call("cuEventCreate", 0) for _ in range(2)]
            for event in events:
                cleanup.callback(self.call, "cuEventDestroy", event)
            self.call("cuEventRecord", start, stream)
            work(int(stream))
            self.call("cuEventRecord", stop, stream)
            self.call("cuEventSynchronize", stop)
            return 1e3 * float(self.call("cuEventElapsedTime", start, stop))

    def load(self, binary: Binary) -> CudaModule:
        if binary.target != self.target:
            raise InputError(f"{self.name} cannot run code for {binary.target}; compile for {self.target}")
        return CudaModule(self, binary)

    def encode(self, tensor_map: TensorMap) -> bytes:
        """The 128 bytes that a kernel takes for this map."""
        try:
            encoded = self.call(*_encoding_call(tensor_map))
        except DeviceError as error:
            raise DeviceError(
                f"{error} for {tensor_map}; the address, strides and box rows must be multiples of 16 bytes, "
                "a box row must fit the swizzle, a box length is at most 256 and an element stride at most 8"
            ) from None
        words = np.frombuffer(ctypes.string_at(encoded.getPtr(), _TENSOR_MAP_BYTES), np.uint64).copy()
        if self.may_overrun(tensor_map):
            words[1] &= ~np.uint64(_OVERRUN_BIT)
        return words.tobytes()

    def may_overrun(self, tensor_map: TensorMap) -> bool:
        """Drivers up to 13.1 can set a bit that lets TMA touch memory past a small tensor. CUTLASS clears it too."""
        return bool(self._driver_version <= 13010 and tensor_map.span_bytes < 128 * 1024)


def _encoding_call(tensor_map: TensorMap) -> tuple[Any, ...]:
    driver = _driver()
    if tensor_map.strides[0] != 1 or tensor_map.swizzle not in _SWIZZLES:
        raise InputError(f"{tensor_map} is impossible; the first stride is 1, and the swizzle 0, 32, 64 or 128")
    # The driver wants an array of strides even where rank 1 leaves none to give.
    strides = [stride * tensor_map.dtype.bytes for stride in tensor_map.strides[1:]] or [0]
    element = "TFLOAT32" if tensor_map.tf32 else _TENSOR_MAP_TYPES[tensor_map.dtype.name]
    tensor = (
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
        len(tensor_map.lengths),
        int(tensor_map.address),
        [driver.cuuint64_t(int(length)) for length in tensor_map.lengths],
        [driver.cuuint64_t(int(stride)) for stride in strides],
    )
    traversal = (
        [driver.cuuint32_t(int(stride)) for stride in tensor_map.element_strides],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{_SWIZZLES[tensor_map.swizzle]}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    box = [int(length) for length in tensor_map.box]
    if tensor_map.is_im2col:
        corners = ([int(offset) for offset in corner] for corner in (tensor_map.lower, tensor_map.upper))
        return ("cuTensorMapEncodeIm2col", *tensor, *corners, *box, *traversal)
    return ("cuTensorMapEncodeTiled", *tensor, [driver.cuuint32_t(length) for length in box], *traversal)


@dataclass
class _Kernel:
    handle: Any
    parameter_bytes: list[int]
    dynamic_lds_limit: int = 0


@dataclass(frozen=True)
class _PreparedLaunch:
    config: Any
    function: Any
    pointers: ctypes.Array[ctypes.c_void_p]
    values: list[ctypes.Array[ctypes.c_char]]
    """The arguments that `pointers` point to, kept alive here."""


class CudaModule:
    """Kernels that stay loaded until `unload`, because a graph may outlive every Python reference to its kernels."""

    def __init__(self, device: CudaDevice, binary: Binary) -> None:
        self._device = device
        self._handle = device.call("cuModuleLoadData", binary.code)
        # Looking every kernel up now also loads it now, and not in the middle of a capture.
        self._kernels = {
            name: _Kernel(device.call("cuModuleGetFunction", self._handle, name.encode()), sizes)
            for name, sizes in parameter_bytes(binary.assembly).items()
        }
        self._prepared = functools.lru_cache(_PREPARED_LAUNCHES)(self._prepare)

    def launch(self, call: KernelCall, stream: int = 0) -> None:
        """Queues a kernel without waiting, allocating or copying, so `stream` may be capturing a graph."""
        if 0 in call.grid:
            return
        launch = self._prepared(call, stream)
        try:
            self._device.call("cuLaunchKernelEx", launch.config, launch.function, ctypes.addressof(launch.pointers), 0)
        except DeviceError as error:
            shape = f"grid {call.grid}, {call.threads} threads and {call.dynamic_lds_bytes} bytes of dynamic LDS"
            raise DeviceError(f"{error} for {call.kernel} with {shape}") from None

    def bind(self, calls: Sequence[tuple[KernelCall, Mapping[int, _Place]]]) -> BoundLaunches:
        """Prepares launches for repeated use. Each call comes with the places of the arguments that hold an address."""
        return BoundLaunches(self._device, [(call, self._prepare(call, 0), places) for call, places in calls])

    def unload(self) -> None:
        """Frees the code, once the launches so far have ended."""
        self._device.synchronize()
        self._prepared.cache_clear()
        self._kernels.clear()
        if self._handle is not None:
            handle, self._handle = self._handle, None
            self._device.call("cuModuleUnload", handle)

    def _prepare(self, call: KernelCall, stream: int) -> _PreparedLaunch:
        driver = _driver()
        if call.kernel not in self._kernels:
            raise InputError(f"the module has no kernel {call.kernel}; it has {', '.join(self._kernels) or 'none'}")
        kernel = self._kernels[call.kernel]
        arguments = [
            self._device.encode(argument) if isinstance(argument, TensorMap) else np.asarray(argument).tobytes()
            for argument in call.arguments
        ]
        # The driver would read past a short list unchecked.
        if (given := [len(argument) for argument in arguments]) != kernel.parameter_bytes:
            raise InputError(f"{call.kernel} takes arguments of {kernel.parameter_bytes} bytes, not {given}")
        self._allow_lds(kernel, call)
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = call.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = call.threads, 1, 1
        config.sharedMemBytes, config.hStream = call.dynamic_lds_bytes, driver.CUstream(stream)
        if call.overlaps_previous:
            overlap = driver.CUlaunchAttribute()
            overlap.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            overlap.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [overlap], 1
        values = list(map(aligned_copy, arguments))
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        return _PreparedLaunch(config, kernel.handle, pointers, values)

    def _allow_lds(self, kernel: _Kernel, call: KernelCall) -> None:
        """Raises a kernel's limit on LDS, which it must ask for above 48 KiB, static LDS included."""
        needed, device = call.dynamic_lds_bytes, self._device
        if needed > device.lds_bytes:
            raise InputError(
                f"{call.kernel} asks for {needed} bytes of LDS but {device.name} gives a workgroup "
                f"{device.lds_bytes}; use a smaller tile or fewer stages"
            )
        if needed > kernel.dynamic_lds_limit:
            limit = _driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            device.call("cuFuncSetAttribute", kernel.handle, limit, needed)
            kernel.dynamic_lds_limit = needed


class BoundLaunches:
    """Launches that are prepared once and then get only new addresses and streams. Safe in threads.

    The driver copies a kernel's arguments as it launches or captures it, so they can be overwritten straight after.
    This is a plan's hot path: it calls the driver without the bindings' conversions, and only for what has changed.
    """

    def __init__(
        self, device: CudaDevice, launches: Sequence[tuple[KernelCall, _PreparedLaunch, Mapping[int, _Place]]]
    ) -> None:
        self._context, self._lock = device.context, threading.Lock()
        self._launch, self._get_context = _library().cuLaunchKernelEx, _library().cuCtxGetCurrent
        self._current = ctypes.c_void_p()
        self._own_context, self._current_pointer = int(device.context), ctypes.byref(self._current)
        self._prepared = launches  # Owns the memory of the arguments.
        self._launches = [
            (ctypes.c_void_p(launch.config.getPtr()), ctypes.c_void_p(int(launch.function)), launch.pointers, None)
            for _, launch, _ in launches
        ]
        self._pointers: list[tuple[int, int, ctypes.c_uint64]] = []
        self._maps: list[tuple[int, int, ctypes.Array[ctypes.c_char], bool]] = []
        for call, launch, places in launches:
            for argument, place in places.items():
                value, given = launch.values[argument], call.arguments[argument]
                if isinstance(given, TensorMap) and not _starts_with_address(device, value, given):
                    self._maps.append((*place, value, device.may_overrun(given)))
                else:
                    self._pointers.append((*place, ctypes.c_uint64.from_buffer(value)))
        self._addresses: Sequence[int] | None = None
        self._stream = 0

    def __call__(self, addresses: tuple[int, ...], stream: int) -> None:
        with self._lock:
            self._get_context(self._current_pointer)
            if is_foreign := self._current.value != self._own_context:
                _checked("cuCtxPushCurrent", self._context)
            try:
                if addresses != self._addresses:
                    self._addresses = None
                    for place, distance, pointer in self._pointers:
                        pointer.value = addresses[place] + distance
                    for place, distance, tensor_map, may_overrun in self._maps:
                        _replace_address(tensor_map, addresses[place] + distance, may_overrun)
                    self._addresses = addresses
                if stream != self._stream:
                    for _, launch, _ in self._prepared:
                        launch.config.hStream = _driver().CUstream(stream)
                    self._stream = stream
                for arguments in self._launches:
                    if status := self._launch(*arguments):
                        _fail("cuLaunchKernelEx", _driver().CUresult(status))
            finally:
                if is_foreign:
                    _checked("cuCtxPopCurrent")

    def add_to(self, script: Script, numbers: Sequence[int]) -> bool:
        """Adds these launches, whose addresses have `numbers` there. False if only the driver can move their maps."""
        if self._maps:
            return False
        script.owned.append(self)  # A copy of a config still points to the original's attributes.
        script.call(_library().cuCtxPushCurrent_v2, self._own_context)
        for _, launch, places in self._prepared:
            config = script.keep(ctypes.string_at(launch.config.getPtr(), _CONFIG_BYTES))
            values = [script.keep(value.raw) for value in launch.values]
            script.blanks.append((config + _STREAM_IN_CONFIG, STREAM, 0))
            script.blanks += [(values[i], numbers[place], distance) for i, (place, distance) in places.items()]
            script.call(self._launch, config, int(launch.function), script.keep(np.array(values).tobytes()), 0)
        script.call(_library().cuCtxPopCurrent_v2, script.keep(bytes(8)))
        return True


def _replace_address(tensor_map: ctypes.Array[ctypes.c_char], address: int, may_overrun: bool) -> None:
    _checked("cuTensorMapReplaceAddress", _driver().CUtensorMap(_ptr=ctypes.addressof(tensor_map)), address)
    if may_overrun:
        ctypes.c_uint64.from_buffer(tensor_map, 8).value &= ~_OVERRUN_BIT


def _starts_with_address(device: CudaDevice, encoded: ctypes.Array[ctypes.c_char], tensor_map: TensorMap) -> bool:
    """Whether this driver moves the map by changing only its first word, which is quicker done without the driver."""
    moved, address = aligned_copy(encoded.raw), int(tensor_map.address) ^ _MOVED_BITS
    with device.made_current(), suppress(DeviceError):
        _replace_address(moved, address, device.may_overrun(tensor_map))
    return moved.raw == address.to_bytes(8, sys.byteorder) + encoded.raw[8:]


def parameter_bytes(ptx: str) -> dict[str, list[int]]:
    """The size of each parameter of each kernel."""
    parameter = re.compile(r"\.param[^,]*?\.[bsuf](\d+)\b[^,\[]*(?:\[(\d+)\])?")
    return {
        name: [int(bits) // 8 * int(count or 1) for bits, count in parameter.findall(parameters)]
        for name, parameters in re.findall(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)", ptx)
    }
