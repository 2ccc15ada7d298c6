"""Finds the GPUs that the caller's CUDA_VISIBLE_DEVICES allows, and the libraries that the rules can use."""

from __future__ import annotations

import contextlib
import ctypes.util
import functools
import importlib
import importlib.util
import os
from typing import Any, Callable, NamedTuple, TypeVar

from . import hardware
from .libraries import MIB, CallFailed, Driver, Library, Nvml, NvmlGpu, Runtime
from .processes import Crashed, Hung, Raised, forked
from .rule import Lacking, require

T = TypeVar("T")

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
DEVICE_ORDER = "CUDA_DEVICE_ORDER"

# The simulator has the runtime and NCCL in one library of its own, in the folder that this variable names.
SIMULATOR_FOLDER_VARIABLE = "CUMATRIX_SIMULATOR_MACHINE"
SIMULATOR_RUNTIME = "libcumatrix-runtime.so"

_MOST_GPUS_IN_A_RULE = 4
_OLDEST_RUNTIME = 11000
_OLDEST_NCCL = 21304
_OLDEST_TORCH = (1, 11)
_PROBE_SECONDS = 60
_TORCH_SECONDS = 180  # A first import from a network's disk is slow.

# Each figure of a card under its key in the catalogue, with its attribute in CUDA and the catalogue's unit.
_FIGURES = {
    "multiprocessors": (16, 1),
    "threads-per-multiprocessor": (39, 1),
    "blocks-per-multiprocessor": (106, 1),
    "shared-memory": (81, 1024),
    "l2-cache": (38, MIB),
}


class NoGpu(Exception):
    """There is no GPU to test. The message says why."""


class Gpu(NamedTuple):
    """A whole GPU, or one in MIG mode."""

    uuid: str
    ordinal: int
    """Its index for CUDA by PCI bus, if no GPU is in MIG mode."""
    capability: tuple[int, int]
    card: dict[str, Any]
    """Its model, in the keys of the catalogue."""
    instances: list[str] | None
    """In MIG mode, the UUIDs of its instances."""


class Machine(NamedTuple):
    """What the rules may use. It has private facts, and recording.py chooses those that are saved."""

    gpus: list[Gpu]
    """The whole GPUs that we may use, in NVML's order."""
    partitioned: list[Gpu]
    """The GPUs in MIG mode, each with only the instances that we may use."""
    has_mig: bool
    """Whether any GPU is in MIG mode, be it ours or not."""
    owns_every_gpu: bool
    why_not_hardware: str
    versions: dict[str, str]
    paths: dict[str, str]
    """The libraries of `runtime` and `nccl`."""
    lacks: dict[str, str]
    """For each of `runtime`, `nccl` and `torch` that can't be used, what is needed."""

    @property
    def uuids(self) -> list[str]:
        return [gpu.uuid for gpu in self.gpus]

    def show_gpus(self, part: str) -> None:
        """Set the variables under which every rule of this part starts. Device N is then `gpus[N]`."""
        os.environ[DEVICE_ORDER] = "PCI_BUS_ID"
        gpus = self.gpus[:_MOST_GPUS_IN_A_RULE]
        if part == "torch" and self.torch_needs_indexes:
            show(*(gpu.ordinal for gpu in gpus))
        else:
            show(*(gpu.uuid for gpu in gpus))

    @property
    def torch_needs_indexes(self) -> bool:
        """torch 1.13 reads CUDA_VISIBLE_DEVICES itself, and counts no GPU that is named by its UUID."""
        return self.versions.get("torch", "").startswith("1.13.")

    def runtime(self) -> Runtime:
        return Runtime(self.paths["runtime"])

    def positions(self, uuids: list[str]) -> list[int]:
        """Turn UUIDs into places in `gpus`, which mean the same on a simulated copy. Any other GPU is -1."""
        return [self.uuids.index(uuid) if uuid in self.uuids else -1 for uuid in uuids]

    def require_release(self, part: str, *oldest: int) -> None:
        """End the rule as not run if NCCL or torch is too old. The simulator's NCCL has no release, and does all."""
        if part in self.versions:
            require(_numbers(self.versions[part]) >= oldest, f"{part} {'.'.join(map(str, oldest))} or later")


def show(*entries: object) -> None:
    """Set CUDA_VISIBLE_DEVICES, for a driver that has yet to start."""
    os.environ[VISIBLE_DEVICES] = ",".join(map(str, entries))


def survey(parts: set[str]) -> Machine:
    """Examine the machine and the parts that the rules need, in other processes. Raises NoGpu."""
    try:
        driver_version, listed = _probe(_list_with_nvml, "NVML")
        gpus, partitioned = _probe(lambda: _allowed(listed), "CUDA")
    except Lacking as error:
        raise NoGpu(f"the self-test needs {error}") from None
    if not gpus and not partitioned:
        if listed and VISIBLE_DEVICES in os.environ:
            raise NoGpu(f"{VISIBLE_DEVICES}={os.environ[VISIBLE_DEVICES]} shows none")
        raise NoGpu("the driver shows none")

    machine = Machine(
        gpus,
        partitioned,
        has_mig=any(gpu.instances is not None for gpu in listed),
        owns_every_gpu=len(gpus) == len(listed),
        why_not_hardware=_why_not_hardware(gpus, partitioned),
        versions={"driver": driver_version},
        paths={},
        lacks={},
    )
    if not gpus or parts == {"driver"}:
        return machine
    # torch also brings the runtime and NCCL, unless the simulator does.
    if "torch" in parts or SIMULATOR_FOLDER_VARIABLE not in os.environ:
        _add_part(machine, "torch", _examine_torch, _TORCH_SECONDS)
    _add_part(machine, "runtime", _examine_runtime, _PROBE_SECONDS)
    _add_part(machine, "nccl", _examine_nccl, _PROBE_SECONDS)
    return machine


def _probe(function: Callable[[], T], subject: str, seconds: float = _PROBE_SECONDS) -> T:
    """Call a function in another process, and turn any failure of it into Lacking."""
    try:
        return forked(function, seconds)
    except (Raised, Crashed, Hung) as error:
        raise Lacking(f"a working {subject} ({_cause(error)})") from None


def _cause(error: Exception) -> str:
    """Of a traceback, return the first line of the exception. torch's messages go on with general advice."""
    lines = str(error).splitlines()
    last_frame = max((index for index, line in enumerate(lines) if line.startswith("  File ")), default=-1)
    unindented = [line for line in lines[last_frame + 1 :] if not line.startswith(" ")]
    return unindented[0].rpartition("CallFailed: ")[2]


def _list_with_nvml() -> tuple[str, list[Gpu]]:
    try:
        nvml = Nvml()
    except OSError:
        raise Lacking("NVIDIA's driver, and libnvidia-ml.so.1 can't be loaded") from None
    return nvml.driver_version(), [_describe(nvml, gpu, ordinal) for ordinal, gpu in enumerate(nvml.gpus())]


def _describe(nvml: Nvml, gpu: NvmlGpu, ordinal: int) -> Gpu:
    capability = nvml.capability(gpu)
    card: dict[str, Any] = {"name": nvml.name(gpu), "capability": ".".join(map(str, capability))}
    with contextlib.suppress(Lacking):
        card["memory"] = nvml.memory(gpu)[1] // MIB
    instances: list[str] | None = None
    if nvml.is_in_mig_mode(gpu):
        instances = []
        with contextlib.suppress(Lacking):
            instances = nvml.instance_uuids(gpu)
    return Gpu(gpu.uuid, ordinal, capability, card, instances)


def _allowed(listed: list[Gpu]) -> tuple[list[Gpu], list[Gpu]]:
    """Return the whole GPUs and the partitioned ones that we may use. Only the driver knows what an index means."""
    whole = [gpu for gpu in listed if gpu.instances is None]
    partitioned = [gpu for gpu in listed if gpu.instances]
    driver = Driver()
    if VISIBLE_DEVICES not in os.environ:
        show(*(gpu.uuid for gpu in whole))  # Otherwise one GPU in MIG mode would hide them.
    elif partitioned:
        visible = driver.uuids("cuDeviceGetUuid_v2", "MIG")
        for gpu in partitioned:
            assert gpu.instances
            gpu.instances[:] = [uuid for uuid in gpu.instances if uuid in visible]

    devices = dict(zip(driver.uuids(), driver.devices()))
    gpus = [gpu for gpu in whole if gpu.uuid in devices]
    for gpu in gpus:
        for key, (attribute, unit) in _FIGURES.items():
            with contextlib.suppress(Lacking, CallFailed):
                gpu.card[key] = driver.number("cuDeviceGetAttribute", attribute, devices[gpu.uuid]) // unit
        if len(gpus) > 1:
            peer = gpus[1] if gpu is gpus[0] else gpus[0]
            with contextlib.suppress(Lacking, CallFailed):
                can_access = driver.number("cuDeviceCanAccessPeer", devices[gpu.uuid], devices[peer.uuid])
                gpu.card["peer-access"] = bool(can_access)
    return gpus, [gpu for gpu in partitioned if gpu.instances]


def _why_not_hardware(gpus: list[Gpu], partitioned: list[Gpu]) -> str:
    def examine() -> str:
        show(gpus[0].uuid if gpus else (partitioned[0].instances or [])[0])
        return hardware.why_not_hardware()

    try:
        return _probe(examine, "kernel")
    except Lacking as error:
        return f"the proof needs {error}"


def _add_part(machine: Machine, part: str, examine: Callable[[Machine], None], seconds: float) -> None:
    """Let `examine` fill in a copy of the machine in another process, and take over what it found."""

    def in_child() -> Machine:
        machine.show_gpus(part)
        examine(machine)
        return machine

    try:
        examined = _probe(in_child, part, seconds)
    except Lacking as error:
        machine.lacks[part] = str(error)
        return
    machine.versions.update(examined.versions)
    machine.paths.update(examined.paths)


def _examine_torch(machine: Machine) -> None:
    require(importlib.util.find_spec("torch"), "a Python that has torch")
    torch = importlib.import_module("torch")
    require(torch.version.cuda, "a CUDA build of torch")
    require(_numbers(torch.__version__) >= _OLDEST_TORCH, "torch 1.11 or later")
    machine.versions.update({"torch": str(torch.__version__), "torch-cuda": torch.version.cuda})

    with open("/proc/self/maps") as maps:
        loaded = [line[line.index("/") :].strip() for line in maps if "/" in line]
    for part, prefix in (("runtime", "libcudart"), ("nccl", "libnccl.so")):
        for path in loaded:
            if os.path.basename(path).startswith(prefix):
                machine.paths[part] = path

    if machine.torch_needs_indexes:
        # Beside a GPU in MIG mode, an index may name someone else's GPU.
        machine.show_gpus("torch")
        shown = forked(lambda: Driver().uuids())
        require(shown == machine.uuids[:_MOST_GPUS_IN_A_RULE], "a torch other than 1.13, which can't name these GPUs")

    def compute(device: int) -> None:
        (torch.ones(1, device=device) + 1).item()

    # In a fork, as a rule will. This also finds a torch that has no kernels for a card.
    for device in range(min(2, len(machine.gpus))):
        forked(functools.partial(compute, device))


def _examine_runtime(machine: Machine) -> None:
    runtime = Runtime(_locate(machine, "runtime", "cudart"))
    version = runtime.number("cudaRuntimeGetVersion")
    require(version >= _OLDEST_RUNTIME, "the runtime of CUDA 11 or later")
    runtime.start_context()
    machine.versions["runtime"] = f"{version // 1000}.{version % 1000 // 10}"


def _examine_nccl(machine: Machine) -> None:
    if "runtime" in machine.lacks:
        raise Lacking(machine.lacks["runtime"])
    nccl = Library(_locate(machine, "nccl", "nccl"))
    if nccl.has("ncclGetVersion"):
        version = nccl.number("ncclGetVersion")
        require(version >= _OLDEST_NCCL, "nccl 2.13.4 or later")
        machine.versions["nccl"] = f"{version // 10000}.{version % 10000 // 100}.{version % 100}"


def _locate(machine: Machine, part: str, name: str) -> str:
    """Note and return the library of a part: the simulator's, or else torch's, or else the system's."""
    if SIMULATOR_FOLDER_VARIABLE in os.environ:
        machine.paths[part] = os.path.join(os.environ[SIMULATOR_FOLDER_VARIABLE], SIMULATOR_RUNTIME)
    if part not in machine.paths:
        path = ctypes.util.find_library(name)
        if path is None:
            raise Lacking(f"lib{name}, from torch or on the library path")
        machine.paths[part] = path
    return machine.paths[part]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in version.split(".")[:2])
