"""A conda channel in a folder: conda-forge's real interpreters and tools, and tiny stand-ins for the large packages."""

import ctypes
import datetime
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from harness.environments import cell_compiler
from harness.simulator.build import compiler
from tests.world import interpreters
from tests.world.index import torch_files

SUBDIRS = ("linux-64", "linux-aarch64", "noarch")
SITE_PACKAGES = "lib/python3.7/site-packages"
FILE_TIME = 1_600_000_000  # A fixed time gives an archive the same hash in every pytest worker.

# Each cudatoolkit, and the version of the runtime in it. The last one holds another runtime than it claims.
TOOLKITS = {"11.3.1": "11.3.109", "11.6.2": "11.6.55", "11.7.1": "11.2.152"}


def make(root):
    """Write the channel into `root`, and return `root`."""
    for subdir in SUBDIRS:
        (root / subdir).mkdir(parents=True)
    downloads, records = interpreters.download()
    for filename, record in records.items():
        (root / record["subdir"] / filename).symlink_to(downloads / filename)

    folder = root / "linux-64"
    records |= _libraries(folder)
    records |= _torch(folder)
    gcc = shutil.which("gcc")
    if gcc:
        records |= _build_tools(folder, gcc)
    if shutil.which("g++"):
        records |= _simulator_compiler(folder)
        records |= _cell_compiler(folder)
    records |= _aarch64_packages(root / "linux-aarch64")

    for subdir in SUBDIRS:
        _write_repodata(root / subdir, records)
    return root


def add_windows(root):
    """Add the Pythons for Windows. Few tests need them, so `make` leaves them out."""
    downloads, records = interpreters.download("win-64")
    folder = root / "win-64"
    folder.mkdir()
    for filename, record in records.items():
        (folder / filename).symlink_to(downloads / filename)
        record["subdir"] = folder.name  # So that those of `noarch` stay out of the other tests' way.
    _write_repodata(folder, records)


def _libraries(folder):
    records = {}
    for version, runtime in TOOLKITS.items():
        records |= _package(folder, "cudatoolkit", version, {f"lib/libcudart.so.{runtime}": _small_library()})
    records |= _package(folder, "cuda-cudart", "12.6.77", {"lib/libcudart.so.12.6.77": _small_library()})
    for version, year in (("1.20.0", 2020), ("1.21.0", 2021), ("1.26.0", 2024)):
        records |= _python_package(folder, "numpy", version, year=year)
    records |= _python_package(folder, "protobuf", "3.20.3")
    records |= _python_package(folder, "pip", "20.0")  # micromamba adds it to every Python.
    for version in ("2.11", "2.11.4.1", "2.12.12.1"):
        records |= _package(folder, "nccl", version, {"share/nccl.txt": version})
    return records


def _torch(folder):
    """A torch that loads its environment's CUDA runtime, as conda-forge's does, and a torchvision for it."""
    files = torch_files("1.11.0", "11.2")
    files["torch/__init__.py"] += "import ctypes, glob, sys\n"
    files["torch/__init__.py"] += "ctypes.CDLL(glob.glob(sys.prefix + '/lib/libcudart*')[0])\n"
    files["torch/torch.h"] = "#define TORCH 1110\n"
    depends = ["cudatoolkit >=11.2,<12", "numpy", "__cuda"]
    records = _python_package(
        folder, "pytorch", "1.11.0", module="torch", files=files, depends=depends, build="cuda112py37_0"
    )
    return records | _python_package(folder, "torchvision", "0.12.0", depends=["pytorch 1.11.0"])


def _build_tools(folder, gcc):
    """The host's gcc as a tool, which spares a download of conda-forge's, and a library that no cell has."""
    library = folder / "libanswer.so.1"
    command = [gcc, "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{library.name}", "-o", library]
    subprocess.run(command, input=b"int answer(void) { return 1; }", check=True)
    records = _package(folder, "cc", "1", {"bin/cc": f'#!/bin/sh\nPATH={os.defpath} exec {gcc} "$@"\n'})
    for version in ("12.0.76", "12.8.93", "13.2.51"):
        release = version.rpartition(".")[0]
        records |= _package(folder, "cuda-version", release, {"share/cuda-version.txt": release})
        files = {"share/nvcc.txt": "Only its version is read."}
        records |= _package(folder, "cuda-nvcc", version, files, depends=[f"cuda-version {release}.*"])
    records |= _package(folder, "answer", "1", {f"lib/{library.name}": library.read_bytes()})
    return records


def _simulator_compiler(folder):
    """The host's g++ and binutils, under the names of the conda-forge packages that build the simulator."""
    programs = {}
    for name in ("g++", "nm", "readelf"):
        programs[f"bin/{compiler.PREFIX}{name}"] = f'#!/bin/sh\nPATH={os.defpath} exec {shutil.which(name)} "$@"\n'
    records = {}
    for spec in (*compiler.SPECS, compiler.OLD_LIBSTDCXX):
        name, version = spec.removesuffix(".*").split()
        records |= _package(folder, name, version, programs if name.startswith("gxx") else {f"share/{name}": ""})
    return records


def _cell_compiler(folder):
    """The host's compilers as a cell's. Like conda-forge's, they search one folder of the cell for libraries."""
    libraries = '"$(dirname "$0")/../x86_64-conda-linux-gnu/lib"'
    programs = {}
    for name in ("gcc", "g++"):
        programs[f"bin/{name}"] = f'#!/bin/sh\nPATH={os.defpath} exec {shutil.which(name)} "$@" -L{libraries}\n'
    records = _package(folder, cell_compiler.SETTINGS_PACKAGE, "12", {"share/specs": ""})
    for version in ("11.4.0", "12.4.0", "13.4.0"):
        records |= _package(folder, cell_compiler.PACKAGE, version, programs)
    return records


def _aarch64_packages(folder):
    """Enough to lock a cell for this platform. Nothing here runs, and there is only an unusual compiler."""
    records = _package(folder, "python", "3.7.12", {"bin/python": "This is no program."})
    records |= _package(folder, cell_compiler.SETTINGS_PACKAGE, "15", {"share/specs": ""})
    for name in (cell_compiler.PACKAGE, "patchelf", "sysroot_linux-aarch64"):
        records |= _package(folder, name, "15", {f"share/{name}": ""})
    stub = {"targets/sbsa-linux/lib/stubs/libcuda.so": "the stub for aarch64"}
    return records | _package(folder, "cuda-driver-dev_linux-aarch64", "12.6.68", stub)


def _small_library():
    """The bytes of a real shared library, so that a stand-in for the CUDA runtime can be loaded."""
    ctypes.CDLL("libutil.so.1")
    loaded = Path("/proc/self/maps").read_text()
    return Path(re.search(r"/\S*/libutil[-.]\S+", loaded)[0]).read_bytes()


def _python_package(folder, name, version, module=None, files=None, depends=(), build="0", year=2020):
    """Write a package that installs one module for Python 3.7, and return its record by file name."""
    module = module or name
    contents = {f"{module}/__init__.py": f"VERSION = {version!r}\nFROM = 'conda'\n", **(files or {})}
    contents[f"{module}-{version}.dist-info/METADATA"] = f"Metadata-Version: 2.1\nName: {module}\nVersion: {version}\n"
    installed = {f"{SITE_PACKAGES}/{path}": text for path, text in contents.items()}
    return _package(folder, name, version, installed, depends=["python 3.7.*", *depends], build=build, year=year)


def _package(folder, name, version, files, depends=(), build="0", year=2020):
    """Write a package's archive, and return its record by file name."""
    record = {
        "name": name,
        "version": version,
        "build": build,
        "build_number": 0,
        "subdir": folder.name,
        "depends": list(depends),
        "timestamp": int(datetime.datetime(year, 6, 1).timestamp() * 1000),
    }
    paths = [interpreters.path_entry(path, _as_bytes(content)) for path, content in files.items()]
    info = {"info/paths.json": json.dumps({"paths": paths, "paths_version": 1}), "info/index.json": json.dumps(record)}

    path = folder / f"{name}-{version}-{build}.tar.bz2"
    with tarfile.open(path, "w:bz2") as archive:
        for member, text in (files | info).items():
            content = _as_bytes(text)
            header = tarfile.TarInfo(member)
            header.size = len(content)
            header.mtime = FILE_TIME
            header.mode = 0o755 if member.startswith("bin/") else 0o644
            archive.addfile(header, io.BytesIO(content))

    record["sha256"] = hashlib.sha256(path.read_bytes()).hexdigest()
    record["size"] = path.stat().st_size
    return {path.name: record}


def _as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def _write_repodata(folder, records):
    repodata = {"info": {"subdir": folder.name}, "packages": {}, "packages.conda": {}}
    for filename, record in records.items():
        if record["subdir"] == folder.name:
            section = "packages.conda" if filename.endswith(".conda") else "packages"
            repodata[section][filename] = record
    (folder / "repodata.json").write_text(json.dumps(repodata))
