"""What a run records beside its results, so that a report needs nothing but the run's folder.

These classes are also the shape of run.json: each field is a key of that file. A field with a default is a key that
earlier runs of this format lack.
"""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NotRequired

from pydantic import AfterValidator, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from harness.results import validation
from harness.system import disk

_ID_LENGTH = 12


def _require_utc(text: str) -> str:
    if datetime.datetime.fromisoformat(text).utcoffset() != datetime.timedelta(0):
        raise ValueError("it isn't in UTC")
    return text


UtcTime = Annotated[str, AfterValidator(_require_utc), Field(json_schema_extra={"format": "date-time"})]
# A suite's name becomes a file's name in a site, so a run from someone else must not get `../` into one.
SuiteName = Annotated[str, Field(pattern=r"^\w[\w.+-]{0,79}$")]


@with_config(ConfigDict(extra="allow"))
class Package(TypedDict):
    """One locked package of an environment."""

    name: str
    version: str
    build: str
    source: str
    filename: NotRequired[str]
    sha256: str
    size: NotRequired[int | None]
    distribution: str | None
    recipe: NotRequired[str]
    layer: NotRequired[str]


class EnvironmentFacts(TypedDict):
    """The packages of one environment."""

    packages: list[Package]


@with_config(ConfigDict(extra="allow"))
class BuildPackage(TypedDict):
    """A package that a source build needs. A run holds all of its pin, and a report only these keys."""

    name: str
    version: str
    build: str
    source: str


class RecipeFacts(TypedDict):
    """How a package was compiled."""

    tools: list[BuildPackage]
    requested: NotRequired[list[str]]
    """The names of the tools that the build asks for. The others are their dependencies."""
    bound: list[BuildPackage]
    wheels: list[BuildPackage]
    env: dict[str, str]
    check: str


class _SomeEnvironments(TypedDict):
    environments: Mapping[str, EnvironmentFacts]


@dataclass(frozen=True)
class ShardFacts:
    """Which part of a split run this is."""

    index: int
    count: int
    batch: str | None
    """The CI pipeline that started it. The shards of one split have the same batch."""


@dataclass(frozen=True)
class MachineFacts:
    """The machine that started the run."""

    system: str
    cores: int


@dataclass(frozen=True)
class RuntimeFacts:
    """The runtime in which the scenarios ran."""

    name: str
    identity: str
    base_image: str | None


@dataclass(frozen=True, kw_only=True)
class Device:
    """One real GPU. A GPU of a cluster's node, or of a published run, has only a name and a capability."""

    index: int | None = None
    ordinal: int | None = None
    uuid: str | None = None
    name: str
    capability: str
    minor: int | None = None

    def as_json(self) -> dict[str, Any]:
        """Return the device as run.json holds it."""
        if self.uuid is None:
            return {"name": self.name, "capability": self.capability}
        return dict(vars(self))


@dataclass(frozen=True)
class GpuFacts:
    """The GPUs that the run could use."""

    kind: Literal["real", "simulated", "none"]
    driver: str | None
    devices: Sequence[Device]

    def as_json(self) -> dict[str, Any]:
        """Return the GPUs as run.json holds them."""
        return vars(self) | {"devices": [device.as_json() for device in self.devices]}


@dataclass(frozen=True)
class NodeFacts:
    """A node of a cluster: its driver, and the most GPUs that one task had there."""

    driver: str | None
    gpus: Sequence[Device]

    def as_json(self) -> dict[str, Any]:
        """Return the node as run.json holds it."""
        return {"driver": self.driver, "gpus": [device.as_json() for device in self.gpus]}


@dataclass(frozen=True, kw_only=True)
class SlurmFacts:
    """How the run used a Slurm cluster."""

    flags: Sequence[str] | None = None
    """The flags of `cumatrix run` that send a job the same way. A published run has none."""
    nodes: Mapping[str, NodeFacts]
    warnings: Sequence[str] | None = None
    """What else, besides their packages, may have made the cells differ. It is None until the run is collected."""

    def as_json(self) -> dict[str, Any]:
        """Return these facts as run.json holds them."""
        nodes = {name: node.as_json() for name, node in self.nodes.items()}
        document = vars(self) | {"nodes": nodes}
        return {key: value for key, value in document.items() if value is not None}


@dataclass(frozen=True)
class PrivateFacts:
    """What a report must keep out of its text. It is recorded because the report may be made on another machine."""

    folders: Mapping[str, str]
    """Each private folder, and what to show in its place."""
    host: str
    cwd: str


class Setting(TypedDict, total=False):
    """What is particular about the machine that a scenario asks for. Most scenarios have none of these."""

    stand_in: str
    """What it puts in place of the system that it is about."""
    driver: str
    """`stub` or `shadowed`, where NVIDIA's link stub loads in the driver's place."""
    card: str
    """The card that it needs, by `gpus.model` or for MIG."""
    capability: str
    """That card's compute capability."""


@dataclass(frozen=True, kw_only=True)
class CellPlan:
    """A cell that the run, or another shard of it, set out to run."""

    suite: SuiteName
    axes: Mapping[str, str]
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The words, such as `latest`, that chose an axis's value."""
    scenarios: Sequence[str]
    unselected: Sequence[str] = ()
    """The scenarios that apply to this cell, but that the command line left out."""
    shard: int
    as_of: UtcTime | None = None
    requested: Sequence[str] | None = None
    """The packages that it asks for by name. It is None unless they and `as_of` are enough to choose the others."""

    def as_json(self) -> dict[str, Any]:
        """Return the cell as run.json holds it."""
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class RunDescription:
    """The facts of a run, less its environments. A report lists these, and holds each environment once."""

    id: str = ""
    cumatrix: str
    """The version of cumatrix that made the run."""
    file: str
    """The matrix file."""
    several_suites: bool
    started: UtcTime
    finished: UtcTime | None
    interrupted: bool
    strict: bool
    fail_on: Sequence[str] = ()
    """The words of `--fail-on`."""
    in_env: str | None = None
    """The Python that `--in-env` named."""
    arguments: Sequence[str] = ()
    """What the command line passed on to pytest."""
    tests: Sequence[str] = ()
    """The tests that `--test` selected."""
    partial_jobs: Sequence[int] = ()
    """The `order` of each job in which `--failed` selected only some of the tests."""
    planned: int
    """The number of jobs in this shard."""
    shard: ShardFacts | None = None
    machine: MachineFacts
    runtime: RuntimeFacts
    gpus: GpuFacts
    slurm: SlurmFacts | None = None
    private: PrivateFacts | None = None
    suites: Mapping[SuiteName, Sequence[str]]
    """The selected scenarios of each suite, in the matrix file's order."""
    about: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """What each scenario checks, by suite and scenario."""
    settings: Mapping[str, Mapping[str, Setting]] = field(default_factory=dict)
    """By suite and scenario."""
    plan: Sequence[CellPlan] = ()
    """The cells of every shard."""
    consecutive: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)
    """For each axis, lists of releases that have no other release between them."""
    recipes: Mapping[str, RecipeFacts] | None = None
    """The source builds of the run's environments, by id."""

    @property
    def start_label(self) -> str:
        """When the run started, as reports show it: `2030-01-02 03:04 UTC`."""
        return f"{datetime.datetime.fromisoformat(self.started):%Y-%m-%d %H:%M} UTC"

    @property
    def shard_index(self) -> int:
        """The number of this shard. A run that wasn't split is shard 1."""
        if self.shard is None:
            return 1
        return self.shard.index


@dataclass(frozen=True, kw_only=True)
class RunFacts(RunDescription):
    """All that a run records beside its results."""

    environments: Mapping[str, EnvironmentFacts]
    """The environments of this shard's jobs, by id."""

    @staticmethod
    def from_json(document: Mapping[str, Any]) -> "RunFacts":
        """Check and read the facts in run.json. Raise ValueError, naming the first key that is wrong."""
        # Early runs have no id. A digest gives such a run the same one each time that it is read.
        run_id = document.get("id") or disk.digest(document)[:_ID_LENGTH]
        environments = document.get("environments")
        if not isinstance(environments, dict):
            return validation.check(RunFacts, {**document, "id": run_id})
        # A check makes a copy, which would undo the sharing of packages among environments. So the copies are dropped.
        for key, environment in environments.items():
            validation.check(_SomeEnvironments, {"environments": {key: environment}})
        facts = validation.check(RunFacts, {**document, "id": run_id, "environments": {}})
        return replace(facts, environments=environments)

    def as_json(self) -> dict[str, Any]:
        """Return the facts as run.json holds them."""
        document = dict(vars(self))
        document["shard"] = self.shard and vars(self.shard)
        document["machine"] = vars(self.machine)
        document["runtime"] = vars(self.runtime)
        document["gpus"] = self.gpus.as_json()
        document["slurm"] = self.slurm and self.slurm.as_json()
        document["private"] = self.private and vars(self.private)
        document["plan"] = [cell.as_json() for cell in self.plan]
        for key in ("private", "recipes"):
            if document[key] is None:
                del document[key]
        return document
