"""The shape of a stored run. It checks what is read, and gives the JSON Schema.

A key with a default is one that earlier runs of this format lack.
"""

import datetime
import json
from typing import Annotated, Literal, NotRequired, TypeVar

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from harness.results.judge import Result

T = TypeVar("T")


def _time(text: str) -> str:
    if datetime.datetime.fromisoformat(text).utcoffset() != datetime.timedelta(0):
        raise ValueError("it isn't in UTC")
    return text


Time = Annotated[str, AfterValidator(_time), Field(json_schema_extra={"format": "date-time"})]
Name = Annotated[str, Field(pattern=r"^\w[\w.+-]{0,79}$")]


class Package(TypedDict):
    name: str
    version: str
    build: str
    source: str
    distribution: str | None
    sha256: str
    layer: NotRequired[str]
    recipe: NotRequired[str]


class Environment(TypedDict):
    packages: list[Package]


class PlannedCell(TypedDict):
    suite: Name
    axes: dict[str, str]
    aliases: NotRequired[dict[str, list[str]]]
    scenarios: list[str]
    unselected: NotRequired[list[str]]
    shard: int


class Torch(TypedDict):
    version: str
    cuda: str | None


class Build(TypedDict):
    version: str
    compilers: dict[str, str]
    carries: list[str]


class Probe(TypedDict, total=False):
    python: str
    torch: Torch | None
    cuda: str | None
    builds: dict[str, Build] | None


class Machine(TypedDict):
    system: str
    cores: int


class Runtime(TypedDict):
    name: str
    identity: str
    base_image: str | None


class Device(TypedDict):
    name: str
    capability: str


class Gpus(TypedDict):
    kind: Literal["real", "simulated", "none"]
    driver: str | None
    devices: list[Device]


class Shard(TypedDict):
    index: int
    count: int
    batch: str | None


class Node(TypedDict):
    driver: str | None
    gpus: list[Device]


class Slurm(TypedDict):
    nodes: dict[str, Node]
    flags: NotRequired[list[str]]
    warnings: NotRequired[list[str]]


class Private(TypedDict):
    folders: dict[str, str]
    host: str
    cwd: str


class Facts(BaseModel):
    cumatrix: str
    file: str
    several_suites: bool
    started: Time
    finished: Time | None
    interrupted: bool
    strict: bool
    planned: int
    machine: Machine
    runtime: Runtime
    gpus: Gpus
    suites: dict[Name, list[str]]
    id: str | None = None
    in_env: str | None = None
    arguments: list[str] = []
    tests: list[str] = []
    shard: Shard | None = None
    slurm: Slurm | None = None
    plan: list[PlannedCell] = []
    consecutive: dict[str, list[list[str]]] = {}
    about: dict[str, dict[str, str]] = {}
    private: Private | None = None


class RunFacts(Facts):
    environments: dict[str, Environment]


class StoredRun(RunFacts):
    format: Literal[1]
    results: list[Result]


FACTS, RESULTS, PROBE = TypeAdapter(RunFacts), TypeAdapter(list[Result]), TypeAdapter(Probe)


def checked(shape: TypeAdapter[T], found: object) -> T:
    """Raises ValueError, with the first thing that is wrong."""
    try:
        return shape.validate_python(found)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}") from None


def schema(model: type[BaseModel], title: str) -> str:
    found = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema(), "title": title}
    return json.dumps(found, indent=1)
