"""Checks someone's environment: its torch, its compiled packages, and the faults that its releases are known for."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.doctor.driver import VISIBLE_DEVICES, DriverReport
from harness.doctor.finding import Finding
from harness.doctor.scripts import run_script
from harness.environments.existing import ExistingEnvironment
from harness.frameworks import kernels, pytorch, tensorflow
from harness.known_faults import catalogue
from harness.known_faults.catalogue import DoctorCheck
from harness.matrix import matcher, values
from harness.matrix.file import built_in_builds
from harness.matrix.model import Build
from harness.progress import counted
from harness.system import processes

_HOW_TO_FIND_A_TORCH = "`cumatrix plan` with a `cuda` axis shows which releases each CUDA has."
_MAX_ERROR_LENGTH = 300


@dataclass(frozen=True)
class TorchFacts:
    """What an installed torch says of itself."""

    version: str
    import_error: str | None = None
    cuda: str | None = None
    """The CUDA release that it was built for."""
    architectures: Sequence[str] = ()
    """Those that it has kernels for, such as `sm_80` and `compute_90`."""
    gpu_count: int | None = None
    warning: str = ""
    """The first warning that it gave while it counted the GPUs."""


def examine(installed: ExistingEnvironment, driver: DriverReport) -> Iterator[Finding]:
    """Check an environment against the machine's GPUs and the caller's variables."""
    packages = counted(len(installed.versions), "package")
    yield Finding("ok", "python", f"{installed.python} at {installed.path}, with {packages}.")
    if pytorch.DISTRIBUTION in installed.versions:
        yield explain_torch(_ask_torch(installed), driver)
    for name in built_in_builds():
        if name in installed.versions:
            yield from check_builds(installed, name)
    yield from known_faults(installed, os.environ)


def _ask_torch(installed: ExistingEnvironment) -> TorchFacts:
    answer = run_script(installed.path, "torch_check.py", os.environ)
    return TorchFacts(
        version=answer.get("version") or installed.versions[pytorch.DISTRIBUTION],
        import_error=answer.get("error"),
        cuda=answer.get("cuda"),
        architectures=answer.get("archs", ()),
        gpu_count=answer.get("count"),
        warning=answer.get("warning", ""),
    )


def explain_torch(torch: TorchFacts, driver: DriverReport) -> Finding:
    """Say whether a torch can use the machine's GPUs, or give the first reason why it can't."""

    def problem(found: str, do: str) -> Finding:
        return Finding("problem", pytorch.DISTRIBUTION, found, do)

    label = f"torch {torch.version}"
    if torch.import_error is not None:
        return problem(f"{label} doesn't import: {torch.import_error}", "Install it again, with its dependencies.")
    if not torch.cuda:
        return problem(
            f"{label} is built for no GPU: it has no CUDA, and will see none on any machine.",
            f"Install a CUDA build, unless CPUs are all that you want. {_HOW_TO_FIND_A_TORCH}",
        )

    label += f", built for CUDA {torch.cuda},"
    major_release = int(torch.cuda.split(".")[0])
    if driver.cuda and major_release > driver.cuda:
        return problem(
            f"{label} needs a newer driver than this one, which serves CUDA {driver.cuda}.",
            f"Upgrade the driver, or install a torch for CUDA {driver.cuda}. {_HOW_TO_FIND_A_TORCH}",
        )
    if not driver.gpus:
        return Finding("ok", pytorch.DISTRIBUTION, f"{label} imports; there is no GPU to hold it against.")

    for gpu in driver.gpus:
        capability = gpu.capability.replace(".", "")
        if torch.architectures and not kernels.has_kernels_for(torch.architectures, gpu.capability):
            return problem(
                f"{label} has no kernels for {gpu.name} (sm_{capability}), only for "
                f"{', '.join(torch.architectures)}. It will find the GPU, and fail at the first kernel.",
                f"Install a build that has that architecture. {_HOW_TO_FIND_A_TORCH}",
            )
    if torch.gpu_count is not None and torch.gpu_count != len(driver.gpus):
        found = f"{label} counts {counted(torch.gpu_count, 'GPU')}, and CUDA has {len(driver.gpus)}. {torch.warning}"
        return problem(found.strip(), f"Name the GPUs by index in {VISIBLE_DEVICES}, or upgrade torch.")
    return Finding("ok", pytorch.DISTRIBUTION, f"{label} fits the GPUs.")


def check_builds(installed: ExistingEnvironment, name: str) -> list[Finding]:
    """Check a package against each installed framework that it has a built-in build for, as NAME or NAME-FRAMEWORK."""
    built_in = built_in_builds()
    builds = []
    for build_name, build in built_in.items():
        framework = build.binds[0]
        is_installed = not installed.versions.keys().isdisjoint([framework, *tensorflow.substitutes_for(framework)])
        if is_installed and build_name in (name, f"{name}-{framework}"):
            builds.append(build)

    findings = [_check_build(installed, name, build) for build in builds or [built_in[name]]]
    if any(finding.level == "ok" for finding in findings):  # It may never be used with the other framework.
        return [finding if finding.level == "ok" else replace(finding, level="note") for finding in findings]
    return findings


def _check_build(installed: ExistingEnvironment, name: str, build: Build) -> Finding:
    """Run a built-in build's own check on the package that is installed."""
    version = installed.versions[name]
    # The current folder comes off sys.path, or a checkout of the package there would be imported.
    code = f"import sys; del sys.path[0]\n{build.check}"
    process = processes.run([installed.path, "-B", "-c", code], os.environ)
    if process.returncode == 0:
        return Finding("ok", name, f"{name} {version} passes its build's check.")

    output = (process.stdout + process.stderr).strip().splitlines() or [f"exit status {process.returncode}"]
    bound = " and ".join(package for package in build.binds if not package.startswith(values.CONDA))
    # These variables make a build fail, where it would otherwise leave an extension out in silence.
    variables = " ".join(f"{key}={value}" for key, value in build.env.items() if "_WITH_" in key)
    return Finding(
        "problem",
        name,
        found=f"{name} {version} fails its build's check, as one does that was built without this {bound}, "
        f"or for another: {output[-1][:_MAX_ERROR_LENGTH]}",
        do=f"Compile it again here: {variables} pip install --force-reinstall --no-cache-dir --no-deps "
        f"--no-build-isolation {name}=={version}",
    )


def known_faults(installed: ExistingEnvironment, env: Mapping[str, str]) -> Iterator[Finding]:
    """Yield the known faults that apply to an environment, in a shell with these variables."""
    versions = {name: [version] for name, version in installed.versions.items()}
    for fault in catalogue.built_in().values():
        if fault.doctor is None:
            continue
        rules = fault.doctor.when or fault.affects
        if any(matcher.matches(rule, versions) for rule in rules) and _is_triggered(fault.doctor, installed, env):
            first_package = next(iter(rules[0]))
            found = f'{fault.title}: "{fault.messages[0]}". {fault.cause} ({fault.source})'
            yield Finding(fault.doctor.level, first_package, found, fault.cure)


def _is_triggered(check: DoctorCheck, installed: ExistingEnvironment, env: Mapping[str, str]) -> bool:
    for name, pattern in check.variables.items():
        if not re.fullmatch(pattern, env.get(name, "")):
            return False
    if check.elsewhere:
        program = shutil.which(check.elsewhere, path=env.get("PATH"))
        return program is not None and Path(program).parent.resolve() != Path(installed.path).parent.resolve()
    return True
