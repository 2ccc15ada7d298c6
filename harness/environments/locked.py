"""A locked environment: a stack of layers, each a set of pinned packages named by its content."""

import datetime
import fnmatch
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness import disk

# What every lock is made for, whatever machine makes it.
PLATFORM = "linux-64"
GLIBC = "2.28"

CONDA_FORGE, PYPI, PYTORCH, FILE = "conda-forge", "pypi", "pytorch", "file"

ROLES = ("interpreter", "torch", "toolkit", "rest")

_TORCH_WHEELS = ("torch", "nvidia-*", "triton", "pytorch-triton")


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    build: str
    source: str
    """`pypi`, `file`, `conda-forge/SUBDIR` or `pytorch/TAG`: a name, never an address."""
    filename: str
    sha256: str
    size: int | None = None
    distribution: str | None = None
    """The Python distribution that it provides, if any."""
    path: Path | None = field(default=None, compare=False)
    """Where a `file` lies. The cell knows that; the lock doesn't."""

    @property
    def is_conda(self) -> bool:
        return self.source.startswith(CONDA_FORGE)


@dataclass(frozen=True)
class Layer:
    role: str
    pins: tuple[Pin, ...]

    @cached_property
    def id(self) -> str:
        return disk.digest([[pin.filename, pin.sha256] for pin in self.pins])


@dataclass(frozen=True)
class Environment:
    layers: tuple[Layer, ...]
    cuda: str | None = None
    """The CUDA release that was stated to the solver as `__cuda`, and that must load."""
    as_of: datetime.datetime | None = None
    """For the tools that build a source distribution."""

    @cached_property
    def id(self) -> str:
        return disk.digest([layer.id for layer in self.layers])

    @cached_property
    def pins(self) -> tuple[Pin, ...]:
        return tuple(pin for layer in self.layers for pin in layer.pins)

    @cached_property
    def python(self) -> Pin:
        return next(pin for pin in self.layers[0].pins if pin.name == "python")

    @property
    def python_series(self) -> str:
        return ".".join(self.python.version.split(".")[:2])

    @property
    def interpreter(self) -> "Environment":
        return Environment(self.layers[:1])

    @property
    def versions(self) -> dict[str, str]:
        """Each package's version, under every name that a rule may give it."""
        conda = {f"conda:{pin.name}": pin.version for pin in self.pins if pin.is_conda}
        return conda | {pin.distribution: pin.version for pin in self.pins if pin.distribution}

    def provider(self, distribution: str) -> Pin | None:
        return next((pin for pin in self.pins if pin.distribution == distribution), None)


def stack(
    pins: Iterable[Pin], interpreter: Collection[str], torch: Collection[str], toolkit: Collection[str]
) -> tuple[Layer, ...]:
    """Sort pins into layers, given the names of the conda packages that belong in the lower three.

    A layer depends on its own cell alone, so cells share it without knowing of each other. The toolkit
    lies above torch because one torch runs over several toolkits.
    """

    def role(pin: Pin) -> str:
        if not pin.is_conda:
            return "torch" if any(fnmatch.fnmatch(pin.name, glob) for glob in _TORCH_WHEELS) else "rest"
        claims = (("interpreter", interpreter), ("toolkit", toolkit), ("torch", torch))
        return next((role for role, names in claims if pin.name in names), "rest")

    ordered = sorted(pins, key=lambda pin: (pin.name, pin.filename))
    layers = (Layer(name, tuple(pin for pin in ordered if role(pin) == name)) for name in ROLES)
    return tuple(layer for layer in layers if layer.pins)
