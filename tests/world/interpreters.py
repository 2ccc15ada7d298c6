"""conda-forge's real Pythons and what they need, downloaded once and repacked so that they install quickly.

Every pytest invocation starts with an empty cumatrix cache. conda-forge's own archive of Python 3.7 takes about 20
seconds to install there, nearly all of it in bzip2 and in compiling the standard library.
"""

import asyncio
import fnmatch
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

import rattler
import requests
from rattler.package_streaming import extract

from harness.gpus import stub
from harness.system import disk
from harness.system.architecture import PLATFORMS
from tests.world.downloads import locked_folder, users_mirrors
from tests.world.parts import lacking

PYTHONS = ("3.7", "3.10")  # 3.7 holds the code that runs inside cells to its promise.
STUB = f"{stub.PACKAGE.name} =={stub.PACKAGE.version} {stub.PACKAGE.build}"
SPECS = {
    "linux-64": [[STUB], *([f"python {python}.*", "patchelf"] for python in PYTHONS)],
    "win-64": [[f"python {python}.*"] for python in PYTHONS],
}

# No test needs these, and they are most of an environment's files and bytes.
UNUSED_PACKAGES = ("ncurses", "readline", "tk", "tzdata")
UNUSED_MODULES = ("curses", "ensurepip", "idlelib", "lib2to3", "pydoc_data", "test", "tkinter", "turtledemo")
UNUSED_FILES = [
    "*.a",
    "*.pyc",
    "include/*",
    "lib/libpython*",
    "lib/python*/lib-dynload/_codecs_*",
    "lib/python*/lib-dynload/_test*",
    "share/*",
    *(f"lib/python*/{module}/*" for module in UNUSED_MODULES),
]
UNUSED_FILES_OF_WINDOWS = ["*.pdb", "*.pyc", "Tools/*", *(f"Lib/{module}/*" for module in UNUSED_MODULES)]

# This package comes with no bytecode, so that a test can see cumatrix compile the standard library.
UNCOMPILED_MODULE = "json"

ZSTD_FRAME_HEADER = b"\x28\xb5\x2f\xfd\x00\x38"  # The magic number, no flags, and a window of one block.
ZSTD_BLOCK_BYTES = 128 * 1024


def download(platform="linux-64"):
    """Return the folder of the archives, and the repodata record of each by its file name."""
    recipe = [SPECS[platform], UNUSED_PACKAGES, _unused_files(platform), UNCOMPILED_MODULE, path_entry("", b"")]
    with locked_folder(disk.digest(recipe)) as folder, users_mirrors(folder) as mirrors:
        records_file = folder / "records.json"
        if not records_file.exists():
            try:
                records = _download_packages(mirrors.conda_forge, folder, platform)
            except (requests.RequestException, rattler.exceptions.GatewayError) as error:
                lacking(f"conda-forge can't be reached for the tests' interpreters ({type(error).__name__}).")
            disk.write_json(records_file, _trim(folder, records))
        return folder, json.loads(records_file.read_text())


def _unused_files(platform):
    return UNUSED_FILES_OF_WINDOWS if platform == "win-64" else UNUSED_FILES


def _download_packages(channel, folder, platform):
    gateway = rattler.Gateway(folder / "repodata", client=rattler.Client.default_client())
    machine = [_virtual_package(*package) for package in PLATFORMS[platform].virtual_packages.items()]
    subdirs = [rattler.Subdir(platform), rattler.Subdir("noarch")]
    records = {}
    for specs in SPECS[platform]:
        solving = rattler.solve([channel], specs, gateway=gateway, platforms=subdirs, virtual_packages=machine)
        for package in asyncio.run(solving):
            if package.file_name in records or package.name.normalized in UNUSED_PACKAGES:
                continue
            response = requests.get(package.url, timeout=120)
            response.raise_for_status()
            (folder / package.file_name).write_bytes(response.content)
            record = json.loads(package.to_json())
            for address in ("url", "channel", "fn"):
                record.pop(address, None)
            records[package.file_name] = record
    return records


def _virtual_package(name, version):
    return rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))


def _trim(folder, records):
    """Drop the dependencies on unused packages, and replace each Python's archive with a repacked one."""
    trimmed = {}
    for filename, record in records.items():
        record["depends"] = [spec for spec in record["depends"] if spec.split()[0] not in UNUSED_PACKAGES]
        archive = folder / filename
        if record["name"] == "python":
            archive = _repack_python(archive, record["subdir"])
            content = archive.read_bytes()
            record["size"] = len(content)
            record["sha256"] = hashlib.sha256(content).hexdigest()
            record.pop("md5", None)
        trimmed[archive.name] = record
    return trimmed


def _repack_python(archive, platform):
    """Replace the archive with an uncompressed .conda that has fresh bytecode and no unused files."""
    stem = archive.name.removesuffix(".conda").removesuffix(".tar.bz2")
    repacked = archive.with_name(f"{stem}.conda")
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        extract(archive, root)
        archive.unlink()
        paths = _remove_unused_files(root, _unused_files(platform))
        if platform != "win-64":
            paths += _compile_standard_library(root)
        (root / "info/paths.json").write_text(json.dumps({"paths": paths, "paths_version": 1}))
        with zipfile.ZipFile(repacked, "w") as package:
            package.writestr("metadata.json", json.dumps({"conda_pkg_format_version": 2}))
            package.writestr(f"info-{stem}.tar.zst", _tar_zst(root, ["info/index.json", "info/paths.json"]))
            package.writestr(f"pkg-{stem}.tar.zst", _tar_zst(root, [entry["_path"] for entry in paths]))
    return repacked


def _remove_unused_files(root, patterns):
    """Return the entries of paths.json for the files that stay."""
    remaining = []
    for entry in json.loads((root / "info/paths.json").read_text())["paths"]:
        if any(fnmatch.fnmatch(entry["_path"], pattern) for pattern in patterns):
            (root / entry["_path"]).unlink()
        else:
            remaining.append(entry)
    return remaining


def _compile_standard_library(root):
    """Return the entries of paths.json for the new bytecode."""
    subprocess.run([root / "bin/python", "-I", "-B", "-m", "compileall", "-qq", root / "lib"], check=True)
    for bytecode in root.glob(f"lib/python*/{UNCOMPILED_MODULE}/__pycache__"):
        shutil.rmtree(bytecode, ignore_errors=True)
    return [path_entry(str(path.relative_to(root)), path.read_bytes()) for path in root.rglob("*.pyc")]


def path_entry(path, content):
    """Return a file's entry of paths.json. micromamba refuses a package unless it has the hash and the size."""
    sha256 = hashlib.sha256(content).hexdigest()
    return {"_path": path, "path_type": "hardlink", "sha256": sha256, "size_in_bytes": len(content)}


def _tar_zst(root, names):
    """A tar of the named files in a Zstandard frame whose blocks are stored as they are, which needs no library."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name in names:
            tar.add(root / name, name)
    content = buffer.getvalue()

    frame = bytearray(ZSTD_FRAME_HEADER)
    for start in range(0, len(content), ZSTD_BLOCK_BYTES):
        block = content[start : start + ZSTD_BLOCK_BYTES]
        is_last = start + len(block) == len(content)
        frame += (len(block) << 3 | is_last).to_bytes(3, "little")
        frame += block
    return bytes(frame)
