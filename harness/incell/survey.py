"""Describe an environment that isn't ours, without importing any of it."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import sys
from typing import Any


def text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
    return ""


def survey() -> dict[str, Any]:
    distributions, torch = [], ""
    for folder in filter(os.path.isdir, sys.path[1:]):  # In the order in which they shadow each other.
        torch = torch or text(os.path.join(folder, "torch", "version.py"))
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), "*-info"))):
            metadata = text(os.path.join(path, "METADATA")) or text(os.path.join(path, "PKG-INFO")) or text(path)
            fields = dict(re.findall(r"^(Name|Version): *(\S+)", metadata, re.MULTILINE)[:2])
            if len(fields) == 2:
                origin = text(os.path.join(path, "direct_url.json"))
                checkout = bool(re.search(r'"vcs_info"|"editable": *true', origin))
                distributions.append([fields["Name"], fields["Version"], checkout])
    conda = {}
    for path in glob.glob(os.path.join(glob.escape(sys.prefix), "conda-meta", "*.json")):
        with contextlib.suppress(ValueError, KeyError):
            record = json.loads(text(path))
            conda[record["name"]] = [record["version"], "conda-forge" in str(record.get("channel"))]
    cuda = re.search(r"^cuda\b.*= *['\"](\d+\.\d+)", torch, re.MULTILINE)
    facts = {"python": ".".join(map(str, sys.version_info[:3])), "executable": sys.executable}
    return {**facts, "distributions": distributions, "conda": conda, "cuda": cuda and cuda[1]}


if __name__ == "__main__":
    print("\n" + json.dumps(survey()))
