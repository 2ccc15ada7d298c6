"""The keys of matrix.yaml, as pydantic models. Checks that need another key or the disk are made in `file`.

The models' docstrings and the fields' descriptions go into matrix.schema.json, so editors show them to users.
Locks and spools hold hashes of `model_dump()`, so a field must keep its name and its default.
"""

import datetime
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from harness.frameworks.pytorch import TorchFrom
from harness.matrix import gpu_catalogue, validators, values

FORMAT = 1
"""The version of the file's format."""

BUILD = "build"
"""The name of the scenario that every cell with a source build has."""

TEST = "test"
"""The key by which `known-bad` names single tests."""

CHECKS = ("python", "-c", "")
"""The command of a `build` scenario that gives none. It stands for running the checks of the cell's builds."""

_END_OF_DAY = "T23:59:59.999+00:00"
_MOST_GPU_MEBIBYTES = 1_000_000


def python_version(text: str) -> str:
    """Return the canonical spelling of a Python version that a cell can have. Raises ValueError."""
    version = values.version(text)
    if version is None or len(version.release) < 2 or version < values.OLDEST_PYTHON:
        raise ValueError(f"`{text}` is no Python that a cell can have. Give {values.OLDEST_PYTHON} or later.")
    return str(version)


def instant(text: Any) -> datetime.datetime:
    """Parse an `as-of` value into a time in UTC. A date alone means the end of that day. Raises ValueError."""
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return datetime.datetime.fromisoformat(text + _END_OF_DAY)
        if re.match(r"\d{4}-\d\d-\d\d[T ]", text):
            moment = datetime.datetime.fromisoformat(text)
            if moment.tzinfo is None:
                return moment.replace(tzinfo=datetime.UTC)
            return moment.astimezone(datetime.UTC)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"`{text}` is no date. Write year, month and day, as in 2023-04-30.")


def days_ago(text: Any) -> int | None:
    """Parse a relative `as-of`, such as `7 days ago` or `2 weeks ago`, into days. Any other value gives None."""
    match = re.fullmatch(r"([1-9][0-9]{0,3}) +(day|week)s? +ago", str(text))
    if match is None:
        return None
    return int(match[1]) * (7 if match[2] == "week" else 1)


def as_of_today(text: Any) -> datetime.datetime:
    """Parse an `as-of` value as `instant` does. A relative one counts back from today, in UTC. Raises ValueError."""
    days = days_ago(text)
    if days is not None:
        today = datetime.datetime.now(datetime.UTC).date()
        return instant(str(today - datetime.timedelta(days=days)))
    try:
        return instant(text)
    except ValueError as error:
        raise ValueError(f"{error} Or count whole days or weeks back, as in `7 days ago`.") from None


def _check_as_of(text: Any) -> Any:
    as_of_today(text)
    return text


def written(moment: datetime.datetime) -> str:
    """Spell a time as `as-of` would give it. This is the inverse of `instant`."""
    return moment.isoformat(timespec="milliseconds").removesuffix(_END_OF_DAY).replace("+00:00", "Z")


def _check_format(number: int) -> int:
    if number != FORMAT:
        raise ValueError(f"this cumatrix reads `version: {FORMAT}`, not {number}. Correct it, or upgrade cumatrix.")
    return number


def _default_build_command(scenarios: Any) -> Any:
    """Let the `build` scenario leave out what it runs, so that a file can give it only `known-bad`, for example."""
    if not isinstance(scenarios, dict) or BUILD not in scenarios:
        return scenarios
    keys = scenarios[BUILD] or {}
    if not isinstance(keys, dict) or keys.keys() & {"script", "command", "pytest"}:
        return scenarios
    return scenarios | {BUILD: keys | {"command": CHECKS}}


_ONE_OR_MANY = BeforeValidator(validators.as_list)

Name = Annotated[str, AfterValidator(validators.check_name)]
Variable = Annotated[str, AfterValidator(validators.check_variable)]
Specifier = Annotated[str, AfterValidator(validators.check_specifier)]
Artifact = Annotated[str, AfterValidator(validators.check_artifact)]
BuildTool = Annotated[str, AfterValidator(validators.check_build_tool)]
BuildRequirement = Annotated[str, AfterValidator(validators.check_build_requirement)]
BoundPackage = Annotated[str, AfterValidator(validators.check_bound_package)]
IndexPackage = Annotated[str, AfterValidator(validators.check_index_package)]
PythonCode = Annotated[str, Field(min_length=1), AfterValidator(validators.check_python_code)]
TimeLimit = Annotated[str, AfterValidator(validators.check_time_limit)]
SbatchOption = Annotated[str, AfterValidator(validators.check_sbatch_option)]
Texts = Annotated[tuple[str, ...], _ONE_OR_MANY]
Rules = Annotated[tuple[dict[str, Texts], ...], _ONE_OR_MANY]


class Keys(BaseModel):
    """The base of every mapping in the file. It is frozen, refuses unknown keys, and spells `_` as `-`."""

    # Building each model only when it is first used saves start-up time.
    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=lambda name: name.replace("_", "-"), defer_build=True
    )


class MigProfile(Keys):
    """The MIG instance that a card has under `by: mig`."""

    profile: str = Field(pattern=r"^[\w.+]{1,20}$", description="NVIDIA's name for its size, such as 1g.5gb.")
    memory: int = Field(ge=512, le=_MOST_GPU_MEBIBYTES, description="In MiB.")
    multiprocessors: int = Field(ge=1, le=10_000)


class GpuModel(Keys):
    """A model of GPU. Give the name of one in the catalogue, or describe your own."""

    like: str | None = Field(default=None, description="A card of the catalogue, which gives the keys left out here.")
    name: Annotated[str, AfterValidator(validators.check_gpu_name)] = Field(description="As nvidia-smi prints it.")
    real_name: Annotated[str, AfterValidator(validators.check_gpu_name)] | None = Field(
        default=None, description="The words that a real GPU's name has to hold. By default, all of `name`."
    )
    capability: Annotated[str, AfterValidator(validators.check_capability)] = Field(description="Such as 8.6.")
    memory: int = Field(ge=512, le=_MOST_GPU_MEBIBYTES, description="In MiB.")
    multiprocessors: int = Field(default=40, ge=1, le=10_000)
    threads_per_multiprocessor: int = Field(default=1024, ge=1024, le=65_536)
    blocks_per_multiprocessor: int = Field(default=16, ge=1, le=1024)
    shared_memory: int = Field(default=64, ge=64, le=65_536, description="Of one multiprocessor, in KiB.")
    l2_cache: int = Field(default=4, ge=1, le=2047, description="In MiB.")
    peer_access: bool = Field(default=False, description="Whether two such cards can reach each other's memory.")
    mig: MigProfile | None = None


class GpuRequest(Keys):
    """The GPUs that a scenario needs, and how CUDA_VISIBLE_DEVICES is to name them."""

    count: int = Field(default=1, ge=0, le=64)
    visible: Annotated[tuple[int, ...], _ONE_OR_MANY] | None = None
    by: Literal["index", "uuid", "mig", "unset"] = "index"
    mixed: bool = False
    kernels: bool = False
    optional: bool = Field(default=False, description="Without real GPUs, run with none rather than skip or simulate.")
    driver: Literal["stub", "shadowed"] | None = Field(
        default=None, description="NVIDIA's link stub loads as libcuda: with no GPUs, or with `shadowed`, over them."
    )
    model: Annotated[GpuModel, BeforeValidator(gpu_catalogue.expand)] | None = Field(
        default=None, description="The card that simulated GPUs are, and that real ones have to be."
    )

    @model_validator(mode="after")
    def _check_visible(self) -> Self:
        if self.visible is None:
            return self
        if self.by == "unset":
            raise ValueError("`by: unset` hides no GPU, so `visible` has no effect. Delete one of them.")
        for index in self.visible:
            if not 0 <= index < self.count:
                raise ValueError(f"`visible` counts from 0 among the {self.count} GPUs asked for. Raise `count`.")
        return self

    @model_validator(mode="after")
    def _check_that_such_a_machine_can_exist(self) -> Self:
        if self.driver == "stub" and (self.kernels or self.mixed):
            raise ValueError("`driver: stub` reaches no GPU, so `kernels` and `mixed` can't hold. Delete them.")
        if self.mixed and (self.count < 2 or self.by == "mig"):
            raise ValueError("`mixed` needs whole GPUs of two kinds. Give a `count` of 2 or more, and no `by: mig`.")
        if self.driver == "shadowed" and (self.optional or not self.count):
            raise ValueError("`driver: shadowed` needs GPUs. For the link stub without any, use `driver: stub`.")
        if self.driver and self.optional:
            raise ValueError("`driver: stub` needs no GPU, so `optional` has no effect. Delete one of them.")
        if self.model and self.mixed:
            raise ValueError("`model` makes every GPU one card, so `mixed` can't hold. Delete one of them.")
        if self.model and self.driver == "stub":
            raise ValueError("`driver: stub` reaches no GPU, so `model` has no effect. Delete one of them.")
        if self.model and self.by == "mig" and not self.model.mig:
            raise ValueError(f"the {self.model.name} has no MIG mode. Choose another `model`, or delete `by: mig`.")
        return self


class Scenario(Keys):
    """A script, a command or a pytest selection that runs in a cell."""

    script: str | None = Field(default=None, description="A Python file. Exit 0 is a pass.")
    command: Annotated[Texts, Field(min_length=1)] | None = Field(
        default=None, description="A program and its arguments, as a list. No shell reads them."
    )
    pytest: Texts | None = Field(default=None, description="pytest's arguments. Each test gets a result.")
    launcher: Texts = Field(
        default=(), description="With `pytest`: the command that starts it on several ranks, such as mpirun -np 2."
    )
    args: Texts = ()
    setup: Texts = Field(default=(), description="A command that prepares its working folder, once in each cell.")
    cwd: str | None = None
    env: dict[Variable, str] = Field(default_factory=dict)
    pass_env: Annotated[tuple[Variable, ...], _ONE_OR_MANY] = Field(
        default=(), description="Variables to take from the caller."
    )
    inputs: Texts = Field(default=(), description="Files and folders that it reads.")
    artifacts: Annotated[tuple[Artifact, ...], _ONE_OR_MANY] = Field(default=(), description="Globs of files to keep.")
    network: bool = Field(default=False, description="Whether a container gets a network.")
    gpus: Annotated[GpuRequest, BeforeValidator(validators.expand_gpus_shorthand)] | None = Field(
        default=None, description="A count, or how the GPUs are to be named."
    )
    nodes: int = Field(default=1, ge=1, le=64, description="How many nodes run it together. Each has its own `gpus`.")
    timeout: float = Field(default=600, gt=0, le=1e7, description="The time limit, in seconds.")
    when: Rules = Field(default=({},), description="Rules for the cells in which it runs.")
    symptom: str | None = Field(
        default=None, min_length=1, description="Text that an expected failure must show, or `timeout`."
    )
    known_bad: Rules = Field(
        default=(), description="Rules for where it is expected to fail. With `test`, for single tests."
    )
    source: str | None = None
    description: str | None = Field(default=None, description="What it checks. By default, its script's docstring.")
    stand_in: str | None = Field(
        default=None, description="What it puts in place of the system that it is about. Reports mark its results."
    )

    @model_validator(mode="after")
    def _check_that_it_runs_one_thing(self) -> Self:
        if [self.script, self.command, self.pytest].count(None) != 2:
            raise ValueError("a scenario runs one thing. Give it one of `script`, `command` and `pytest`.")
        if self.launcher and self.pytest is None:
            raise ValueError("`launcher` is for `pytest`. Put these words at the start of a `command` instead.")
        return self


class TorchBuilds(Keys):
    """Which releases of torch each source has for a CUDA variant."""

    pypi: Specifier | None = None
    pytorch: Specifier | None = None
    pytorch_also: Specifier | None = Field(
        default=None, description="More releases on PyTorch's index. Unlike the other keys, it changes no cell's id."
    )
    conda_forge: Annotated[str, Field(pattern=r"^[\w.*]+$")] | None = None


class Variant(Keys):
    """A value of the `cuda` axis: a CUDA release, the packages that provide it, and the builds of torch for it."""

    cuda: Annotated[str | None, AfterValidator(validators.check_cuda_release)]
    toolkit: Texts = ()
    torch: TorchBuilds = Field(default_factory=TorchBuilds)

    @property
    def tag(self) -> str:
        """PyTorch's name for this CUDA, in its index and in its wheels' versions."""
        if not self.cuda:
            return "cpu"
        return "cu" + self.cuda.replace(".", "")

    @property
    def called(self) -> str:
        """What a message says that a build of torch is for."""
        return f"CUDA {self.cuda}" if self.cuda else "CPUs alone"


class Build(Keys):
    """How to compile a package against a cell."""

    like: str | None = None
    tools: Annotated[tuple[BuildTool, ...], _ONE_OR_MANY] = ()
    requires: Annotated[tuple[BuildRequirement, ...], _ONE_OR_MANY] = Field(
        default=(), description="Python packages that the build needs."
    )
    binds: Annotated[tuple[BoundPackage, ...], _ONE_OR_MANY] = ()
    env: dict[Variable, str] = Field(default_factory=dict)
    check: PythonCode | None = None


class SlurmKeys(Keys):
    """What a run asks of a Slurm cluster."""

    partition: str | None = Field(default=None, min_length=1, description="One partition, or several as A,B.")
    cpu_partition: str | None = Field(default=None, min_length=1, description="For work that needs no real GPU.")
    account: str | None = Field(default=None, min_length=1, description="The account to charge.")
    gpu_type: str | None = Field(default=None, min_length=1, description="As in --gres=gpu:TYPE:N.")
    time: TimeLimit | None = Field(default=None, description="Each job's limit, in minutes or as 1:30:00.")
    cpus: int | None = Field(default=None, ge=1, description="The number of CPUs for each job.")
    options: Annotated[tuple[SbatchOption, ...], _ONE_OR_MANY] = Field(
        default=(), description="Further options for sbatch, one word each."
    )
    throttle: int = Field(default=50, ge=1, description="The most jobs that run at once.")
    array_size: int = Field(default=1000, ge=1, le=10_000, description="The most jobs in one array.")
    retries: int = Field(default=2, ge=0, le=100, description="How often work that the cluster lost is sent again.")
    file_delay: float = Field(
        default=90, ge=0, le=86_400, description="Seconds for which a result may be unseen on the shared file system."
    )

    def flags(self) -> list[str]:
        """Return the command-line options that ask for the same."""
        flags = ["--slurm"]
        settings = {"partition": self.partition, "account": self.account, "gpu-type": self.gpu_type, "time": self.time}
        for key, value in settings.items():
            if value:
                flags.append(f"--{key}={value}")
        for option in self.options:
            flags.append(f"--sbatch={option}")
        return flags

    def over(self, below: Self) -> Self:
        """Lay these keys over others. A key that is set here wins, and the `options` of both add up."""
        changes = {name: getattr(self, name) for name in self.model_fields_set}
        changes["options"] = below.options + self.options
        return below.model_copy(update=changes)


class IndexKeys(Keys):
    """A package index beside PyPI. The lock holds its name, and never its address."""

    url: Annotated[str, AfterValidator(validators.check_index_address)] | None = Field(
        default=None, repr=False, description="The address of its simple API. CUMATRIX_INDEX_NAME replaces it."
    )
    packages: Annotated[tuple[IndexPackage, ...], _ONE_OR_MANY] = Field(
        default=(), description="What comes from here and nowhere else. By default, every package that it has."
    )


class Axes(Keys):
    """A suite's matrix. Every key but `exclude` and `include` is an axis."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Texts] = Field(init=False)

    exclude: Rules = Field(default=(), description="Rules for the cells to leave out.")
    include: Rules = Field(default=(), description="Whole cells to add.")


class SuiteKeys(Keys):
    """A matrix, and the scenarios that run across it. A key that a suite leaves out comes from the top of the file."""

    default: bool = Field(default=True, description="With false, the suite runs only with --all or --suite.")
    python: Annotated[str, AfterValidator(python_version)] | None = Field(
        default=None, description="The Python of cells that have no python axis."
    )
    as_of: Annotated[str, BeforeValidator(_check_as_of)] | None = Field(
        default=None, description="Resolve as the index stood at the end of this day, UTC. `7 days ago` works too."
    )
    resolution: Literal["highest", "lowest-direct"] = Field(
        default="highest", description="With lowest-direct, each direct requirement gets its oldest release."
    )
    prereleases: bool = Field(default=False, description="Whether pre-releases count as releases do.")
    requires: Texts = Field(default=(), description="Requirements, conda:SPEC, -r or -c FILE, --group NAME, or wheels.")
    torch_from: TorchFrom = Field(
        default="pytorch", description="Where torch comes from, if PyPI's isn't the variant's build."
    )
    variants: dict[Name, Variant] = Field(default_factory=dict, description="CUDA variants of your own.")
    matrix: Axes = Field(
        default_factory=Axes,
        description="The axes: python, cuda, platform, pairing, a package, conda:NAME or env:NAME.",
    )
    builds: dict[Name, Annotated[Build, BeforeValidator(validators.expand_build_shorthand)]] = Field(
        default_factory=dict, description="How to compile a package against each cell."
    )
    scenarios: Annotated[dict[Name, Scenario], BeforeValidator(_default_build_command)] = Field(
        default_factory=dict, description="What to run, by name."
    )
    project: str | None = Field(
        default=None, description="A folder to build and install in every cell, with any [extras]."
    )
    base_image: str | None = Field(default=None, min_length=1, description="The image under its cells in a container.")
    slurm: SlurmKeys = Field(default_factory=SlurmKeys, description="What --slurm asks the cluster for.")


class FileKeys(SuiteKeys):
    """A cumatrix matrix file: the versions to combine, and the scenarios to run in each combination."""

    version: Annotated[int, AfterValidator(_check_format)] = Field(default=FORMAT, description="The file's format.")
    indexes: dict[Name, Annotated[IndexKeys, BeforeValidator(validators.expand_index_shorthand)]] = Field(
        default_factory=dict, description="Package indexes beside PyPI, by name."
    )
    suites: dict[Name, SuiteKeys] = Field(
        default_factory=dict, description="Suites by name. Each can set any key but version, indexes and suites."
    )
