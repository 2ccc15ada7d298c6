"""The cache: each package installed once, and environments made of hard links to those files."""

import contextlib
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness import disk
from harness.environments import trees, unpack
from harness.environments.indexes import Indexes, refuse_other_bytes
from harness.environments.locked import FILE, Environment, Pin
from harness.environments.sources import Sources
from harness.environments.trees import Tree
from harness.errors import Fault
from harness.progress import Progress, size

_SLOW_BYTES = 50_000_000


class Store:
    """A folder counts as complete only while the receipt beside it, written last, holds its seal."""

    def __init__(self, cache: Path, sources: Sources, indexes: Indexes, progress: Progress) -> None:
        self.cache = cache
        self._sources, self._indexes, self._progress = sources, indexes, progress
        self._failed: dict[str, Fault] = {}

    @staticmethod
    def key(pin: Pin, environment: Environment) -> str:
        python = f"-py{environment.python_series}" if pin.distribution else ""
        date = f"-{disk.digest(environment.as_of)}" if pin.is_loose_source else ""
        return f"{pin.name}-{pin.version}-{pin.id}{python}{date}"

    def forget_faults(self) -> None:
        """A package that failed isn't tried again for each cell, until this is called."""
        self._failed.clear()

    def missing(self, environments: Iterable[Environment]) -> list[Pin]:
        wanted = {self.key(*each): each[0] for environment in environments for each in self.needs(environment)}
        return [pin for key, pin in wanted.items() if not _receipt(self.cache / "packages" / key).exists()]

    def needs(self, environment: Environment) -> Iterator[tuple[Pin, Environment]]:
        """Each package with the environment that it is for, and with them what it takes to compile the rest."""
        # Every other package waits for the interpreter, and the cell waits for its largest.
        first = environment.interpreter.pins
        for pin in (*first, *sorted(environment.pins[len(first) :], key=lambda pin: -(pin.size or 0))):
            if pin.recipe and not self.wheel(pin):
                for part in environment.to_compile(pin.recipe):
                    yield from self.needs(part)
            yield pin, environment

    def wheel(self, pin: Pin) -> Path | None:
        """The wheel that was compiled from a source, if it is as we kept it."""
        folder = self._wheel_folder(pin)
        return next(folder.glob("*.whl")) if _intact(folder) else None

    def keep_wheel(self, pin: Pin, wheel: Path) -> None:
        _discard(folder := self._wheel_folder(pin))
        folder.mkdir(parents=True)
        shutil.move(wheel, folder)
        _write_receipt(Tree(folder, {}, trees.survey(folder) or {}))

    def _wheel_folder(self, pin: Pin) -> Path:
        return self.cache / "builds" / f"{pin.name}-{pin.version}-{disk.digest(pin.id)}"

    def download(self, pin: Pin, folder: Path) -> Path:
        archive = folder / pin.filename
        if pin.source != FILE:
            with self._progress.task(f"Downloading {_label(pin)}", pin.size, (pin.size or 0) > _SLOW_BYTES) as advance:
                self._indexes.download(pin, archive, advance)
        elif pin.path is None:
            raise Fault(f"The lock's {pin.filename} isn't the file in `requires`. Run `cumatrix lock --upgrade`.")
        else:
            refuse_other_bytes(pin, disk.sha256(shutil.copyfile(pin.path, archive)))
        return archive

    def tree(self, pin: Pin, environment: Environment) -> Tree:
        """A package's files, installed now if they are missing or damaged."""
        key = self.key(pin, environment)
        root = self.cache / "packages" / key
        with disk.exclusive(self.cache, key):
            if key in self._failed:
                raise self._failed[key]
            if (found := _intact(root)) is None:
                if _receipt(root).exists():
                    self._progress.say(f"{pin.name} {pin.version} was changed in the cache; installing it again.")
                try:
                    found = Tree(root, self._install(pin, environment, root), trees.survey(root) or {})
                    _write_receipt(found)
                except (Fault, OSError) as error:
                    _discard(root)
                    self._failed[key] = error if isinstance(error, Fault) else self._disk_fault(pin.filename, error)
                    raise self._failed[key] from error
        return found

    def prefix(self, environment: Environment) -> Path:
        return self.cache / "environments" / environment.id

    def seal(self, environment: Environment) -> str | None:
        """The seal of an assembled environment that is as we made it, or else None."""
        found = _intact(self.prefix(environment))
        return trees.seal(found.stamps) if found else None

    def assemble(self, environment: Environment) -> Path:
        prefix = self.prefix(environment)
        with disk.exclusive(self.cache, environment.id):
            if _intact(prefix) is None:
                parts = [self.tree(pin, environment) for pin in environment.pins]
                try:
                    _discard(prefix)
                    prefix.mkdir(parents=True)
                    # Sealed with what the packages should be, so a write that came meanwhile still shows.
                    stamps = {name: stamp for tree in parts for name, stamp in tree.lay_down(prefix).items()}
                    _write_receipt(Tree(prefix, {}, stamps))
                except OSError as error:
                    raise self._disk_fault("an environment", error) from error
        return prefix

    def _install(self, pin: Pin, environment: Environment, root: Path) -> dict[str, str]:
        _discard(root)
        work = root.with_name(f"{root.name}.partial")
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        try:
            if not pin.recipe:
                archive = self.download(pin, work)
            elif wheel := self.wheel(pin):
                archive = Path(shutil.copy(wheel, work))
            else:
                raise Fault(f"The wheel that was compiled from {pin.filename} has left the cache. Run this again.")
            with self._progress.task(f"Installing {_label(pin)}"):
                if not pin.distribution or pin in environment.interpreter.pins:
                    return unpack.conda_package(pin, environment, archive, root)
                python = self.assemble(environment.interpreter) / "bin/python"
                if pin.is_conda:
                    prefixed = unpack.conda_package(pin, environment, archive, root)
                else:
                    prefixed = unpack.python_package(pin, environment, archive, root, python, self._sources)
                unpack.compile_bytecode(root, python)
                return prefixed
        finally:
            shutil.rmtree(work, ignore_errors=True)

    def _disk_fault(self, what: str, error: OSError) -> Fault:
        return Fault(
            f"Can't install {what} in {self.cache}: {error.strerror or error}. "
            "Free some space there, or move the cache with CUMATRIX_CACHE."
        )


def _label(pin: Pin) -> str:
    return f"{pin.name} {pin.version}" + (f" ({size(pin.size)})" if pin.size else "")


def _receipt(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.json")


def _write_receipt(tree: Tree) -> None:
    disk.write_json(_receipt(tree.root), {"prefixed": tree.prefixed, "seal": trees.seal(tree.stamps)})


def _intact(folder: Path) -> Tree | None:
    with contextlib.suppress(OSError, ValueError, KeyError):
        receipt = json.loads(_receipt(folder).read_text(encoding="utf-8"))
        if (stamps := trees.survey(folder)) is not None and trees.seal(stamps) == receipt["seal"]:
            return Tree(folder, receipt["prefixed"], stamps)
    return None


def _discard(folder: Path) -> None:
    _receipt(folder).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
