"""Checks that a cell is what it says, by looking inside its environment and comparing that with the lock.

harness/incell/probe.py does the looking. Its reports are kept in the cache, so an environment is probed only once.
"""

import collections
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from harness.environments.environment import Environment, Pin
from harness.errors import Fault, TorchImportFault, Unsupported
from harness.frameworks import pytorch
from harness.frameworks.kernels import CudaBuild
from harness.matrix import values
from harness.runtimes import process
from harness.runtimes.process import ScriptFailed
from harness.runtimes.protocol import Access, Runtime
from harness.system import disk

Report = dict[str, Any]
"""What harness/incell/probe.py prints."""

_SCRIPT = "probe.py"
_TIMEOUT_SECONDS = 600
_NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}
_KEYS_FOR_RESULTS = ("python", "torch", "cuda", "architectures", "builds")
_KEYS_FROM_IMPORTING_TORCH = ("torch", "cuda", "architectures")


def probe(
    runtime: Runtime,
    environment: Environment,
    cache: Path,
    borrows: bool = False,
    before: Callable[[], object] = lambda: None,
) -> dict[str, Any]:
    """Return what the environment holds. Raise Fault or Unsupported if that isn't what its cell says.

    Importing torch takes as long as many a scenario does. With `borrows`, the probe skips that import if it has seen
    another cell with the same torch and native libraries, and takes that cell's answer. So a cell in which a scenario
    fails has to be probed again without `borrows`.

    `before` is called before anything runs in the environment. It isn't called if the answer is in the cache.
    """
    report = _checked_report(runtime, environment, cache, borrows, before)
    keys = (*_KEYS_FOR_RESULTS, "wine") if environment.is_windows else _KEYS_FOR_RESULTS
    return {key: report.get(key) for key in keys}


def cuda_build(runtime: Runtime, environment: Environment, cache: Path) -> CudaBuild:
    """Return what the environment asks of a GPU and its driver. No kernel is run to find that out."""
    report = _checked_report(runtime, environment, cache, borrows=True, before=lambda: None)
    versions = [_cuda_runtime_version(environment, report)]
    versions += [pin.recipe.cuda for pin in environment.built if pin.recipe]
    torch = report.get("torch")
    build = CudaBuild(cuda=_newest_major(versions))
    if not torch:
        return build
    architectures = tuple(report.get("architectures") or ())
    return CudaBuild(f"torch {torch['version']}", architectures, build.cuda, extension_builds(environment))


def extension_builds(environment: Environment) -> tuple[CudaBuild, ...]:
    """Return what each source build that has an nvcc was told to compile for."""
    builds = []
    for pin in environment.built:
        if pin.recipe and pin.recipe.cuda:
            listed = dict(pin.recipe.env).get(pytorch.ARCHITECTURES_VARIABLE, "")
            builds.append(CudaBuild(f"the build of {pin.name}", pytorch.architectures_in(listed)))
    return tuple(builds)


def cuda_build_as_installed(runtime: Runtime, environment: Environment) -> CudaBuild:
    """The same for the user's own environment, which no lock describes and which may change unseen."""
    report = process.ask(
        runtime, environment, "torch_check.py", timeout=_TIMEOUT_SECONDS, access=Access(), variables=_NO_GPUS
    )
    if "error" in report:  # It has no torch, or the scenario will meet the same error.
        return CudaBuild()
    return CudaBuild(f"torch {report['version']}", tuple(report["archs"]), _newest_major([report["cuda"]]))


def _newest_major(versions: Sequence[str | None]) -> int:
    return max((int(version.split(".")[0]) for version in versions if version), default=0)


def _checked_report(
    runtime: Runtime, environment: Environment, cache: Path, borrows: bool, before: Callable[[], object]
) -> Report:
    reports = _ReportCache(cache, runtime, environment.base_image)
    report = reports.read(_full_key(environment))
    if report is None and borrows:
        report = reports.read(_borrowed_key(environment))
    if report is None:
        before()
        report = _probe_and_store(runtime, environment, reports, borrows)
    else:
        check_installed(environment, report)
    check_cuda(environment, report)
    return report


class _ReportCache:
    """The stored reports of one runtime. Another base image, or another probe script, starts with none."""

    def __init__(self, cache: Path, runtime: Runtime, base_image: str | None) -> None:
        self._folder = cache / "probes"
        self._conditions = [runtime.name, runtime.identity, base_image, disk.sha256(disk.INCELL / _SCRIPT)]

    def read(self, key: object) -> Report | None:
        """Return the report with this key, or None if it is missing or damaged."""
        try:
            return dict(json.loads(self._path(key).read_bytes()))
        except (OSError, ValueError):
            return None

    def write(self, key: object, report: Report) -> None:
        """Store a report under this key."""
        disk.write_json(self._path(key), report)

    def _path(self, key: object) -> Path:
        return self._folder / f"{disk.digest([key, *self._conditions])}.json"


def _full_key(environment: Environment) -> object:
    """The key of a report that was made wholly in this environment."""
    return environment.id


def _borrowed_key(environment: Environment) -> object:
    """The key of a report of this environment in which what concerns torch was borrowed."""
    return [environment.id]


def _torch_key(environment: Environment) -> object:
    """The key of what importing torch shows, in any environment with the same torch and native libraries."""
    return [pin.id for pin in environment.pins if pin.is_conda or pytorch.comes_with_torch(pin.name)]


def _probe_and_store(runtime: Runtime, environment: Environment, reports: _ReportCache, borrows: bool) -> Report:
    """A report is stored only if the environment has what is locked."""
    has_torch = environment.provider(pytorch.DISTRIBUTION) is not None
    if borrows and has_torch:
        torch_report = reports.read(_torch_key(environment))
        if torch_report:
            report = _run_script(runtime, environment, "--without-torch") | torch_report
            check_installed(environment, report)
            reports.write(_borrowed_key(environment), report)
            return report

    try:
        report = _run_script(runtime, environment)
    except ScriptFailed as error:
        if not has_torch:
            raise
        # If the probe works without torch, it is that import which crashed, exited or hung.
        report = _run_script(runtime, environment, "--without-torch") | {"torch_error": str(error).rstrip(".")}
    check_installed(environment, report)
    if "torch_error" in report:
        return report  # It isn't stored, because the machine may be to blame and the next import may work.
    reports.write(_full_key(environment), report)
    if has_torch:
        reports.write(_torch_key(environment), {key: report.get(key) for key in _KEYS_FROM_IMPORTING_TORCH})
    return report


def _run_script(runtime: Runtime, environment: Environment, *arguments: str) -> Report:
    return process.ask(
        runtime, environment, _SCRIPT, *arguments, timeout=_TIMEOUT_SECONDS, access=Access(), variables=_NO_GPUS
    )


def check_installed(environment: Environment, report: Report) -> None:
    """Raise Fault unless the report shows the interpreter and the packages that are locked, and no others."""
    installed = collections.defaultdict(list)
    for name, version in report["distributions"]:
        installed[str(canonicalize_name(name))].append(version)

    differences = []
    for name, versions in installed.items():
        if len(versions) > 1:
            differences.append(f"{name} is there {len(versions)} times")
    if not environment.python.version.startswith(report["python"]):
        differences.append(f"Python is {report['python']}, not {environment.python.version}")

    all_names_are_known = True
    for pin in environment.pins:
        pin_versions = installed.pop(pin.distribution or "", [])
        if pin.is_conda and pin.distribution and not pin_versions:
            # conda's index doesn't say which distributions a package holds, so this name was a guess. Any of the
            # distributions that are left over may be this package's.
            all_names_are_known = False
            continue
        difference = _difference_from_pin(pin, pin_versions, report)
        if difference:
            differences.append(difference)
    if all_names_are_known:
        for name in installed:
            differences.append(f"{name} isn't locked")

    if differences:
        raise Fault(f"What is installed isn't what is locked: {'; '.join(differences)}.")


def _difference_from_pin(pin: Pin, installed_versions: Sequence[str], report: Mapping[str, Any]) -> str | None:
    if pin.distribution and not installed_versions:
        return f"{pin.name} is missing"
    if installed_versions and not _is_locked_version(installed_versions[0], pin):
        return f"{pin.distribution} is {installed_versions[0]}, not {pin.version}"
    if pin.recipe and report["builds"].get(pin.name, {}).get("recipe") != pin.recipe.id:
        return f"{pin.name} was compiled in another way"
    return None


def _is_locked_version(installed_text: str, pin: Pin) -> bool:
    if pin.is_local and pin.recipe:
        return True  # Local source has whatever version its build gives it.
    is_wheel = not pin.is_conda and not pin.recipe
    installed = values.version(installed_text)
    locked = values.version(pin.version)
    if installed is None or locked is None:
        return not is_wheel or installed_text == pin.version
    if is_wheel:
        return installed == locked
    # Builds add suffixes of their own, such as `.post200` or `+cu117`, and some of conda's give their version as 0.
    return values.version(installed.base_version) in (values.version(locked.base_version), values.version("0"))


def check_cuda(environment: Environment, report: Report) -> None:
    """Raise Unsupported if the cell loads another CUDA runtime than its variant's, and Fault if we can't tell."""
    torch_error = report.get("torch_error")
    if torch_error and "executable stack" in torch_error:
        raise Fault(
            "This torch asks for an executable stack, which glibc 2.41 and later refuse. "
            "Pass --runtime docker, whose default base is older; a source build needs an older host too."
        )
    if environment.cuda is None:
        return
    if torch_error:
        raise TorchImportFault(
            f"torch doesn't import, so its CUDA runtime can't be checked: {torch_error}. Check `requires`."
        )
    version = _cuda_runtime_version(environment, report)
    if not version:
        raise Unsupported(f"This cell loads no CUDA runtime, not its variant's {environment.cuda}.")
    if version.split(".")[:2] != environment.cuda.split("."):
        raise Unsupported(f"This cell loads CUDA {version}, not its variant's {environment.cuda}.")


def _cuda_runtime_version(environment: Environment, report: Report) -> str | None:
    if not report.get("torch"):
        # Without torch, the probe loaded the toolkit's runtime. A library would prefer the one in NVIDIA's wheel.
        for pin in environment.pins:
            if pin.name.startswith("nvidia-cuda-runtime"):
                return pin.version
    return report.get("cuda")
