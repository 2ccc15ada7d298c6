"""Parts that the machine may lack."""

import os
import shutil

import pytest


def lacking(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason} CI must have it.")
    pytest.skip(reason)


def program(name, package):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return path or lacking(f"{name} isn't installed (Debian's {package}).")
