"""Say what an environment's torch was built for, and how many GPUs it counts. It runs no kernel."""

from __future__ import annotations

import contextlib
import json
import sys
import warnings
from typing import Any


def check() -> dict[str, Any]:
    try:
        import torch
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    cuda = getattr(getattr(torch, "version", None), "cuda", None)
    facts: dict[str, Any] = {"version": str(torch.__version__), "cuda": cuda, "archs": [], "count": None}
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        with contextlib.suppress(Exception):
            facts["count"] = torch.cuda.device_count()
        with contextlib.suppress(Exception):
            facts["archs"] = torch.cuda.get_arch_list()
        with contextlib.suppress(Exception):  # The public one is empty unless a GPU works.
            facts["archs"] = torch._C._cuda_getArchFlags().split()
    facts["warning"] = " ".join(str(warned[0].message).split())[:300] if warned else ""
    return facts


if __name__ == "__main__":
    del sys.path[0]
    print("\n" + json.dumps(check()))
