"""Programs from conda-forge, installed once for this machine."""

import rattler
from rattler.exceptions import GatewayError, InstallerError

from harness.environments import coroutines
from tests.world.downloads import locked_folder, users_mirrors
from tests.world.parts import lacking

SPECS = {
    "actionlint": ["actionlint 1.7.*", "shellcheck"],
    "apptainer": ["apptainer 1.4.*"],
    "micromamba": ["micromamba 2.*"],
    "podman": ["podman 5.8.*"],
}


def folder(name):
    """Install a program unless it is installed already, and return the folder of its commands."""
    with locked_folder(name) as home, users_mirrors(home) as mirrors:
        receipt = home / "whole"
        if not receipt.exists():
            try:
                coroutines.run(_install(SPECS[name], mirrors.conda_forge, home))
            except (GatewayError, InstallerError) as error:
                lacking(f"conda-forge can't be reached for {name} ({type(error).__name__}).")
            receipt.touch()
    return home / "prefix/bin"


async def _install(specs, channel, home):
    client = rattler.Client.default_client()
    gateway = rattler.Gateway(home / "repodata", client=client)
    records = await rattler.solve([channel], specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, home / "prefix", cache_dir=home / "packages", client=client, show_progress=False)
