"""Report what an environment really holds: its distributions, its torch, and the CUDA runtime that loads."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import importlib.util
import json
import os
import platform
import re
import sys
import sysconfig
from typing import Any


def distributions() -> list[list[str]]:
    """Python 3.7 has no importlib.metadata."""
    found = []
    folder = sysconfig.get_path("purelib")
    for name in sorted(os.listdir(folder)):
        if name.endswith((".dist-info", ".egg-info")):
            path = os.path.join(folder, name)
            if os.path.isdir(path):
                path = os.path.join(path, "METADATA" if name.endswith(".dist-info") else "PKG-INFO")
            with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
                fields = dict(re.findall(r"^(Name|Version): *(\S+)", file.read(), re.MULTILINE)[:2])
                found.append([fields.get("Name", name), fields.get("Version", "")])
    return found


def builds() -> dict[str, Any]:
    """What each wheel that we compiled says of its making."""
    found = {}
    for path in glob.glob(os.path.join(glob.escape(sysconfig.get_path("purelib")), "*", "cumatrix-build.json")):
        with open(path) as file:
            record = json.load(file)
        found[record.pop("package")] = record
    return found


def loaded_cudart() -> str | None:
    """The version of the libcudart in this process, where its file's name tells it.

    cudaRuntimeGetVersion is no help: in CUDA 11 it fails where there is no driver.
    """
    with open("/proc/self/maps") as maps:
        versions = re.findall(r"/libcudart[^/\n]*\.so\.(\d+\.\d+\.\d+)$", maps.read(), re.MULTILINE)
    return versions[0] if versions else None


def probe() -> dict[str, Any]:
    facts: dict[str, Any] = {"python": platform.python_version(), "distributions": distributions()}
    facts["builds"] = builds()
    if "--without-torch" in sys.argv:
        return facts
    if importlib.util.find_spec("torch"):
        try:
            import torch

            built_for = getattr(getattr(torch, "version", None), "cuda", None)
            facts["torch"] = {"version": str(getattr(torch, "__version__", "")), "cuda": built_for}
            # A wheel has the runtime that it was built for linked in; conda's torch loads the toolkit's.
            facts["cuda"] = built_for and (loaded_cudart() or built_for)
        except Exception as error:
            facts["torch_error"] = f"{type(error).__name__}: {error}"
    else:
        for path in sorted(glob.glob(os.path.join(glob.escape(sys.prefix), "lib", "libcudart.so*")))[:1]:
            ctypes.CDLL(path)
        facts["cuda"] = loaded_cudart()
    return facts


if __name__ == "__main__":
    print("\n" + json.dumps(probe()))
