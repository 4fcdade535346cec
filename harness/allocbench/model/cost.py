"""The cases, jobs and samples of `allocbench run` and `allocbench profile`.

Commands, variables and paths in a case are templates (see base/template.py). They are filled in
from the case's `variables` and, on the machine that performs them, from `LATE_VARIABLES`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec
from msgspec import UNSET, Struct, UnsetType

from allocbench.model.numbers import Count, Number
from allocbench.model.plan import Job, Plan
from allocbench.model.runs import Run
from allocbench.model.samples import Sample, ending_of
from allocbench.model.servers import Server

LATE_VARIABLES = ("program", "python", "here", "scratch")
SCORE = "score"
CONTROL = "control"  # the label of the second glibc that --control adds
ALLOCATOR_FRAME = "[allocator]"  # stands in a call path where the allocator is entered
CALLS = ("malloc", "calloc", "realloc", "aligned", "free")  # what a census counts
GENERATED_INPUT = {"input": "generated"}  # as a case's params, this is part of its name everywhere


class Pass(StrEnum):
    """What a job measures. Anything that disturbs timing has a pass of its own."""

    WARM_UP = "warm-up"  # runs the baseline alone, and gives no metrics
    TIME = "time"
    MEMORY = "memory"
    PERF = "perf"
    SYSCALLS = "syscalls"
    CENSUS = "census"  # counts the calls to the allocator, for `profile`
    SAMPLED = "sampled"  # samples where the time goes, for `profile`


class Timing(StrEnum):
    """How the allocators of a timed block share the machine."""

    AUTO = "auto"  # only a setting: each case takes turns if that is sound
    TURNS = "turns"
    SERIAL = "serial"


class Driver(StrEnum):
    """The way in which a case is run."""

    STEPS = "steps"
    SERVER = "server"
    SPEC = "spec"


@dataclass(frozen=True)
class Step:
    """One command. A step that is not measured prepares or validates, without the allocator."""

    argv: list[str]
    stdin: str = ""
    measured: bool = True


@dataclass(frozen=True)
class Output:
    """A result of the benchmark that must exist and, if compared, match the baseline's."""

    source: str = "stdout"  # stdout, stderr, or a glob in the working folder
    compare: bool = True
    keep: str = ""  # only the lines that match this
    drop: str = ""  # and not those that match this
    sort: bool = False
    before: str = ""  # only what precedes the last occurrence of this text


@dataclass(frozen=True)
class Metric:
    unit: str
    better: str  # lower or higher; empty for a figure that gets no ratio
    pattern: str = ""  # finds it in the benchmark's output
    group: str = ""  # the title of a table that it shares with others


# Every case has these, whatever its manifest declares.
METRICS = {
    "time": Metric("s", "lower"),
    "cpu": Metric("s", "lower"),
    "memory": Metric("MiB", "lower"),
    "max_rss": Metric("MiB", "lower"),
    "lazy_free": Metric("MiB", ""),
}


class Details(Struct, frozen=True, omit_defaults=True):
    """The parts of a case that only one kind of suite has."""

    server: Server | None = None
    # PARSEC: the name of the build, and the flags that it was compiled with.
    build: str = ""
    CFLAGS: str | None = None
    CXXFLAGS: str | None = None
    # SPEC: the install, the benchmark's folder, and the words that start one of its tools.
    tree: str = ""
    folder: str = ""
    shell: tuple[str, ...] = ()


@dataclass(frozen=True)
class BenchmarkCase:
    """One benchmark at one size, thread count and set of parameters."""

    suite: str
    benchmark: str
    steps: list[Step]
    size: str = ""
    threads: int = 1
    threaded: bool = False  # whether the thread count reaches the benchmark at all
    params: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    here: str = ""  # the manifest's folder, as a portable path
    program: str = ""  # a key of Plan.programs
    cwd: str = "{scratch}"
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # written into the scratch folder first
    timeout: float = 3600.0
    exit_status: int = 0
    exempt: list[str] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    metrics: dict[str, Metric] = field(default_factory=dict)  # SCORE, if here, replaces time
    driver: Driver = Driver.STEPS
    details: Details = field(default_factory=Details)

    @property
    def params_text(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.params.items())

    @property
    def has_generated_input(self) -> bool:
        return GENERATED_INPUT.items() <= self.params.items()

    @property
    def identity(self) -> dict[str, str | int]:
        """The columns that say what was measured."""
        names = ("suite", "benchmark", "size", "threads")
        return {name: getattr(self, name) for name in names} | {"params": self.params_text}

    @property
    def key(self) -> str:
        parts = (self.suite, self.benchmark, self.size, f"t{self.threads}", self.params_text)
        return "/".join(part for part in parts if part)

    def texts(self) -> Iterator[tuple[str, str]]:
        """Yield each text that may hold placeholders, with its key in a manifest."""
        yield "cwd", self.cwd
        yield from ((f"env.{name}", value) for name, value in self.env.items())
        yield from ((f"files.{name}", text) for name, text in self.files.items())
        for step in self.steps:
            yield from (("command" if step.measured else "setup", word) for word in step.argv)
            yield "stdin", step.stdin
        if self.details.server:
            yield from self.details.server.texts()


class CostSettings(Struct, frozen=True, omit_defaults=True):
    rounds: dict[Pass, Count] = {}  # the most blocks of each pass
    # These three are set if the run stops by itself.
    precision: Number | UnsetType | None = UNSET
    budget: Number | None = None  # seconds
    fewest: Count = 0  # timed blocks
    control: bool = False
    timing: Timing = Timing.SERIAL


class CostSpec(Struct, frozen=True, gc=False):
    pass_: Pass = msgspec.field(name="pass")
    block: Count


class Served(Struct, frozen=True, gc=False):
    """One program of a workload, and the files that its allocation functions came from."""

    program: str
    malloc: str
    free: str
    new: str


class NamedFile(Struct, frozen=True, omit_defaults=True, gc=False):
    """A file that a workload's command line or standard input names."""

    path: str  # portable
    sha256: str  # its first 16 digits, or "" if the file was written while the sample ran
    program: bool = False  # an ELF file or a script of ours, as opposed to the user's data


class Death(Struct, frozen=True, gc=False):
    """The children of one sample that ran one program, and ended badly in the same way."""

    program: str  # empty if it is unknown, or if they were forked and never called exec
    code: int  # their exit status, or their signal negated
    count: Count

    def __str__(self) -> str:
        verb = "was " if self.code < 0 else ""
        return f"{self.program or 'a child process'} {verb}{ending_of(self.code)}"


class CpuSplit(Struct, frozen=True):
    server: list[int]
    client: list[int]


class Turns(Struct, frozen=True, omit_defaults=True):
    """What a sample that was timed in turns has besides its metrics. The dicts are by metric."""

    seconds: Number  # the length of glibc's turns in its group
    # glibc's figures in the same group, if they are not those of the block's own sample of glibc.
    baseline: dict[str, Number] | None = None
    # Some blocks add the figures of an undisturbed run, and of a trial in short turns. The latter
    # are divided by glibc's in that trial.
    alone: dict[str, Number] = {}
    short: dict[str, Number] = {}
    short_seconds: Number = 0


class Spent(StrEnum):
    """Where a sample of CPU time fell, and on whose behalf."""

    ALLOCATOR = "allocator"
    LIBC = "allocator_libc"
    KERNEL = "allocator_kernel"
    PROGRAM_KERNEL = "program_kernel"
    PROGRAM = "program"  # with its libraries


class Stacks(Struct, frozen=True):
    """The counts of a sampled run."""

    parts: dict[Spent, Count]
    functions: list[tuple[Spent, str, Count]]  # the commonest innermost frames
    paths: dict[str, Count]  # by the frames from the outermost on, joined by semicolons

    @property
    def sees_kernel(self) -> bool:
        """Every process enters the kernel, so no sample there means that perf may not look."""
        return Spent.KERNEL in self.parts or Spent.PROGRAM_KERNEL in self.parts


class CostSample(Sample):
    # These two repeat the job's spec, for those who read samples.jsonl by itself.
    pass_: Pass | None = msgspec.field(name="pass", default=None)
    block: Count | None = None
    metrics: dict[str, Number] = {}
    unavailable: str = ""  # why some metrics are missing
    output: str = ""  # a digest of the compared outputs
    served: Sequence[Served] = ()
    inputs: Sequence[NamedFile] = ()
    exit_status: int | UnsetType | None = UNSET
    signal: int | UnsetType | None = UNSET
    notes: Sequence[str] = ()  # what the allocator said
    left_processes: bool = False
    deaths: Sequence[Death] = ()
    bypasses: Sequence[str] = ()  # a phrase for each library that may use another allocator
    full_disk: str = ""  # a folder whose disk was full when the workload ended
    cpus: CpuSplit | None = None
    # The time pass adds these.
    turns: Turns | None = None
    kernel_share: Number = 0  # of its CPU time
    obstacle: str = ""  # to taking turns; completes a sentence that starts with "it"
    # The warm-up adds these, and `seconds`.
    allocations: Count | None = None  # a rough count
    allocated_mib: Number = 0  # the sum of their sizes
    scratch_mib: Number = 0  # the size of its scratch folder at the end
    # The memory pass adds these.
    timeline: Sequence[tuple[Number, Number]] = ()  # seconds and MiB
    watched_max_rss: Number | None = None
    unseen_memory: Number = 0  # the most MiB that unreadable shared memory can add
    series: dict[str, list[tuple[Number, Number, Number]]] = {}  # by counter: seconds, pid, value
    # The census adds these. A timed server has `seconds` too, which its load took.
    sizes: list[tuple[int, Count]] | None = None  # the allocations of up to each size
    seconds: Number | None = None
    # The sampled pass adds these.
    stacks: Stacks | None = None
    recordings: Sequence[str] = ()  # perf's files, gzipped, in base64; once stored, their names


CostJob = Job[CostSpec]
CostPlan = Plan[BenchmarkCase, CostSettings, CostSpec]
CostRun = Run[BenchmarkCase, CostSettings, CostSpec, CostSample]
