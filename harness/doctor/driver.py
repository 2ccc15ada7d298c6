"""Checks the NVIDIA driver. It compares the GPUs that NVML lists with those that CUDA shows in the caller's shell."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.doctor.finding import Finding
from harness.doctor.scripts import run_script
from harness.gpus import discover
from harness.gpus.discover import BrokenDriver, Gpu, Machine, uuid_digits
from harness.known_faults import catalogue
from harness.progress import counted
from harness.runtimes import nvidia_driver

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
DEVICE_ORDER = "CUDA_DEVICE_ORDER"

_STUB_LIBRARY_ERROR = 34
_DRIVER_MISMATCH_ERRORS = (802, 803, 804)


@dataclass(frozen=True)
class CudaView:
    """What CUDA showed one process."""

    uuids: Sequence[str] = ()
    major_release: int | None = None
    """The newest major release of CUDA that the driver serves."""
    library: str | None = None
    """The path of the libcuda that was loaded."""
    error: str | None = None
    error_code: int | None = None
    """CUDA's number for the error, if it gave one."""


@dataclass(frozen=True)
class DriverObservations:
    """All that `explain` needs to know of a machine."""

    nvml: Machine | BrokenDriver
    cuda: CudaView
    unmasked_uuids: Sequence[str] = ()
    """The GPUs that CUDA shows when CUDA_VISIBLE_DEVICES is unset, in CUDA's order."""
    visible_devices: str | None = None
    """The caller's CUDA_VISIBLE_DEVICES."""
    libcuda: Path | None = None
    """The driver that cells get, which the caller's own programs may not find."""


@dataclass(frozen=True)
class DriverReport:
    """The findings about the driver, and what the other checks need to know of it."""

    findings: Sequence[Finding]
    gpus: Sequence[Gpu] = ()
    """The GPUs that CUDA shows."""
    cuda: int | None = None
    """The newest major release of CUDA that the driver serves."""


def examine(python: str) -> DriverReport:
    """Ask NVML, and CUDA in this Python, about the GPUs, and explain their answers."""
    cuda = _ask_cuda(python, os.environ)
    visible_devices = os.environ.get(VISIBLE_DEVICES)
    unmasked = cuda
    if visible_devices is not None and cuda.error is None:
        unmasked = _ask_cuda(python, {name: value for name, value in os.environ.items() if name != VISIBLE_DEVICES})
    nvml: Machine | BrokenDriver
    try:
        nvml = discover.listed()
    except BrokenDriver as error:
        nvml = error
    libcuda = nvidia_driver.find().libraries.get(nvidia_driver.LIBCUDA)
    return explain(DriverObservations(nvml, cuda, unmasked.uuids, visible_devices, libcuda))


def _ask_cuda(python: str, env: Mapping[str, str]) -> CudaView:
    answer = run_script(python, "gpu_check.py", env)
    code = re.search(r"CUDA error (\d+)", answer.get("error", ""))
    return CudaView(
        uuids=answer.get("uuids", ()),
        major_release=answer.get("cuda"),
        library=answer.get("library"),
        error=answer.get("error"),
        error_code=int(code[1]) if code else None,
    )


def explain(observed: DriverObservations) -> DriverReport:
    """Turn what NVML and CUDA said into findings."""
    cuda = observed.cuda
    findings = []
    if isinstance(observed.nvml, BrokenDriver):
        machine = Machine()
        findings.append(Finding("problem", "driver", observed.nvml.problem, observed.nvml.advice))
        has_gpus = True
    else:
        machine = observed.nvml
        has_gpus = bool(machine.gpus)
    if machine.gpus:
        names = ", ".join(f"{gpu.index}: {gpu.name}" for gpu in machine.gpus)
        findings.append(
            Finding("ok", "driver", f"{machine.driver}, with {counted(len(machine.gpus), 'GPU')} ({names}).")
        )

    if cuda.error is not None:
        findings.append(_explain_cuda_error(cuda, has_gpus, observed.libcuda))
        if not has_gpus and observed.visible_devices is not None and _hides_all(observed.visible_devices):
            found = f"It is `{observed.visible_devices}`, which would hide every GPU."
            findings.append(Finding("note", VISIBLE_DEVICES, found, "Unset it to use any."))
        return DriverReport(findings)
    if not has_gpus:
        return DriverReport([_cuda_without_nvml(cuda)])

    if machine.gpus:
        findings.extend(_compare_cuda_with_nvml(machine, observed.unmasked_uuids))
    if observed.visible_devices is not None:
        finding = _explain_visible_devices(
            observed.visible_devices, shown=len(cuda.uuids), total=len(observed.unmasked_uuids), gpus=machine.gpus
        )
        findings.append(finding)
    shown = set(map(uuid_digits, cuda.uuids))
    gpus = [gpu for gpu in (*machine.gpus, *machine.instances) if uuid_digits(gpu.uuid) in shown]
    return DriverReport(findings, gpus=gpus, cuda=cuda.major_release)


def _explain_cuda_error(cuda: CudaView, has_gpus: bool, libcuda: Path | None) -> Finding:
    if cuda.error_code == _STUB_LIBRARY_ERROR:
        library = cuda.library or "libcuda.so.1"
        return Finding(
            "problem",
            "libcuda",
            found=f"{library} is NVIDIA's link stub, and it is loaded in the driver's place: "
            f"every call gives error {_STUB_LIBRARY_ERROR}.",
            do=catalogue.built_in()["link-stub"].cure,
        )
    if cuda.error_code in _DRIVER_MISMATCH_ERRORS:
        return Finding(
            "problem",
            "libcuda",
            found=f"{cuda.library} doesn't match the kernel's driver (error {cuda.error_code}).",
            do="Reboot after an upgrade, and take `compat` off LD_LIBRARY_PATH.",
        )
    if libcuda and not cuda.library:
        return Finding(
            "problem",
            "libcuda",
            found=f"The driver is in {libcuda.parent}, and programs in this shell don't find it: {cuda.error}.",
            do="Put that folder first on LD_LIBRARY_PATH. Scenarios find it without that.",
        )
    if has_gpus or cuda.error_code:
        return Finding(
            "problem",
            "libcuda",
            found=f"CUDA doesn't start, so NVML and CUDA disagree: {cuda.error}.",
            do="Check that libcuda.so.1 is the driver's own, that nvidia_uvm is loaded, "
            "and /dev/nvidia*'s permissions.",
        )
    return Finding(
        "note",
        "driver",
        found="This machine has no NVIDIA driver or GPU.",
        do="cumatrix will simulate GPUs for scenarios that ask. In a container or a job, ask for real ones.",
    )


def _cuda_without_nvml(cuda: CudaView) -> Finding:
    return Finding(
        "problem",
        "driver",
        found=f"CUDA has {counted(len(cuda.uuids), 'GPU')}, and NVML has no library or no GPU.",
        do="Libraries that count with NVML will find none. Install the whole driver; in a container, set "
        "NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
    )


def _compare_cuda_with_nvml(machine: Machine, cuda_uuids: Sequence[str]) -> Iterator[Finding]:
    nvml_uuids = [gpu.uuid for gpu in machine.gpus]
    if len(machine.usable) < len(machine.gpus):
        yield Finding(
            "note",
            "driver",
            found="A GPU is in MIG mode.",
            do="To choose an instance or a whole GPU in your own shell, name its UUID from `nvidia-smi -L`.",
        )
    elif sorted(cuda_uuids) != sorted(nvml_uuids):
        yield Finding(
            "problem",
            "driver",
            found=f"NVML and CUDA disagree: NVML lists {len(nvml_uuids)} GPUs, and CUDA {len(cuda_uuids)}, "
            "with none hidden.",
            do="Check the permissions of /dev/nvidia*, the job's or container's grant, and `nvidia-smi` for a "
            "failed GPU.",
        )
    elif list(cuda_uuids) != nvml_uuids:
        fault = catalogue.built_in()["device-order"]
        yield Finding("problem", DEVICE_ORDER, found=f"{fault.title}. {fault.cause}", do=fault.cure)


def _hides_all(setting: str) -> bool:
    return setting.strip() in ("", "-1")


def _explain_visible_devices(setting: str, shown: int, total: int, gpus: Sequence[Gpu]) -> Finding:
    """Explain a value of CUDA_VISIBLE_DEVICES with which CUDA shows `shown` of its `total` GPUs."""
    entries = [entry.strip() for entry in setting.split(",")]
    remedy = f"Unset it, or list indexes from 0 to {max(total, 1) - 1} or UUIDs from `nvidia-smi -L`, each once."
    if _hides_all(setting):
        return Finding("problem", VISIBLE_DEVICES, f"It is `{setting}`, which hides every GPU.", remedy)
    if len(set(entries)) < len(entries):
        return Finding("problem", VISIBLE_DEVICES, f"`{setting}` names a GPU twice, which hides them all.", remedy)

    # CUDA stops at the first entry that it can't use. So even if all look right, the one after those shown is wrong.
    wrong = [entry for entry in entries if not _may_name_a_gpu(entry, total, gpus)] or entries[shown:]
    if wrong:
        found = f"`{wrong[0]}` in `{setting}` names no GPU, and CUDA ignores it and all after it."
        return Finding("problem", VISIBLE_DEVICES, found, remedy)
    if shown < total:
        return Finding(
            "note",
            VISIBLE_DEVICES,
            found=f"`{setting}` shows {shown} of the {total} GPUs. CUDA numbers them from 0, and NVML still lists all.",
            do="Count from 0 in your code. Unset it only if the others are yours too.",
        )
    return Finding("ok", VISIBLE_DEVICES, f"`{setting}` shows every GPU.")


def _may_name_a_gpu(entry: str, total: int, gpus: Sequence[Gpu]) -> bool:
    if entry.startswith("MIG-"):
        return True  # Only CUDA can tell whether this process may use that instance.
    if entry.startswith("GPU-"):
        # CUDA takes the start of a UUID, if only one GPU has it.
        return sum(gpu.uuid.startswith(entry) for gpu in gpus) == 1
    return entry.isdecimal() and int(entry) < total
