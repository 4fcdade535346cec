"""The types of what every kind of run stores (docs/result-format.md).

They hold only what readers rely on, and other keys pass unchecked. A kind adds its own in a module
`stored`, which is found by the kind's name and follows `Stored`.
"""

from typing import Annotated, Any, NotRequired, Protocol, Required, TypedDict, cast

from msgspec import Meta

from allocbench.base import discovery
from allocbench.plan import Job, Sample

KINDS = "allocbench.kinds"

# The bounds keep out NaN and infinity, and leave room to multiply and divide.
Number = Annotated[float, Meta(ge=-1e50, le=1e50)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[int, Meta(ge=1, le=2**53)]


class Version(TypedDict):
    format: Positive


class Host(TypedDict):
    name: str
    arch: str
    cpu: str
    cpus: Positive
    kernel: str
    libc: str
    load: NotRequired[Number]
    memory_mib: NotRequired[Count]
    page_size: NotRequired[Positive]


class Library(TypedDict):
    sha256: str
    path: NotRequired[str]


class Emulator(TypedDict):
    page_size: Positive


class Container(TypedDict):
    image: str


class Provenance(TypedDict):
    host: Host
    emulated: bool
    memory_method: str
    libraries: dict[str, Library]
    programs: dict[str, str]
    emulator: NotRequired[Emulator | None]
    container: NotRequired[Container | None]
    placement: NotRequired[dict[str, Any]]
    dropped_variables: NotRequired[list[str]]


class Header(TypedDict):
    provenance: Provenance
    plan: dict[str, Any]
    created: NotRequired[str]


class Stop(TypedDict):
    after: str
    reason: str


class AnySample(TypedDict, total=False):
    job: Required[str]
    allocator: Required[str]
    case: Required[str]
    status: Required[str]
    detail: str
    started: Number
    elapsed: Number
    node: str
    metrics: dict[str, Number]
    log: str


class Stored(Protocol):
    CASE: type  # a dataclass: each value of Plan.cases
    SETTINGS: type  # Plan.settings
    SPEC: type  # each Job.spec
    SAMPLE: type  # extends AnySample

    def problem(self, job: Job, sample: Sample) -> str | None:
        """What is wrong with a sample whose types are right."""


def of_kind(name: str) -> Stored:
    kind = discovery.module(KINDS, name, "kind of run")
    return cast(Stored, discovery.module(kind.__name__, "stored", "module"))
