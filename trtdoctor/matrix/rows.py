"""The shape of a matrix file, shipped or a user's. docs/matrix.md describes every field."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

FORMAT = 1

Platform = Literal["linux-x86_64", "linux-aarch64", "jetson"]
Sm = Annotated[int, Meta(ge=30, le=309)]
Count = Annotated[int, Meta(ge=1)]
Name = Annotated[str, Meta(min_length=1)]
Dotted = Annotated[str, Meta(pattern=r"\A[0-9]{1,6}(\.[0-9]{1,6})*\Z")]
TensorrtVersion = Annotated[str, Meta(pattern=r"\A[0-9]{1,3}(\.[0-9]{1,3}){3}\Z")]


class Row(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    inferred: tuple[str, ...] = ()
    note: str | None = None
    sources: tuple[str, ...] = ()


class ReleaseRow(Row, frozen=True, kw_only=True):
    versions: Annotated[tuple[Name, ...], Meta(min_length=1)]
    trtllm: Name | None = None
    tensorrt: TensorrtVersion | None = None
    tensorrt_requirement: str | None = None
    plain_tensorrt: Dotted | None = None
    cuda: Dotted | None = None
    driver: Dotted | None = None
    python: tuple[str, ...] = ()
    sms: tuple[Sm, ...] = ()
    image: Name | None = None
    engines: bool | None = None
    entrypoint: bool = True
    generation_config: Literal["required", "optional", "unread"] | None = None


class NoEnginesRow(Row, frozen=True, kw_only=True):
    runtime: Name
    since: Name | None = None
    reason: str


class ArchitecturesRow(Row, frozen=True, kw_only=True):
    since: Name
    sms: tuple[Sm, ...]
    uncertain: tuple[Sm, ...] = ()
    removed: tuple[Sm, ...] = ()


class GpuRow(Row, frozen=True, kw_only=True):
    id: Name
    model: Name | None = None
    names: tuple[Name, ...] = ()
    sm: Sm
    memory_gb: tuple[Count, ...] = ()
    data_center: bool = False
    platform: Platform = "linux-x86_64"


class InstancesRow(Row, frozen=True, kw_only=True):
    provider: str | None = None
    gpu: Name
    counts: dict[str, Count]
    memory_mib: Count | None = None
    fraction: bool = False


class DriversRow(Row, frozen=True, kw_only=True):
    cuda: dict[Dotted, Dotted]


class QuantizationRow(Row, frozen=True, kw_only=True):
    names: tuple[Name, ...]
    min_sm: Sm
    sms: tuple[Sm, ...]


class MatrixFile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    sources: dict[str, str] = {}
    trtllm: tuple[ReleaseRow, ...] = ()
    triton: tuple[ReleaseRow, ...] = ()
    tgi: tuple[ReleaseRow, ...] = ()
    optimum_nvidia: tuple[ReleaseRow, ...] = field(default=(), name="optimum-nvidia")
    nim: tuple[ReleaseRow, ...] = ()
    tensorrt: tuple[ReleaseRow, ...] = ()
    no_engines: tuple[NoEnginesRow, ...] = ()
    architectures: tuple[ArchitecturesRow, ...] = ()
    tensorrt_packages: dict[str, TensorrtVersion] = {}
    gpu: tuple[GpuRow, ...] = ()
    instances: tuple[InstancesRow, ...] = ()
    drivers: tuple[DriversRow, ...] = ()
    quantization: tuple[QuantizationRow, ...] = ()

    def releases(self) -> dict[str, tuple[ReleaseRow, ...]]:
        return {
            "tgi": self.tgi,
            "triton": self.triton,
            "trtllm": self.trtllm,
            "optimum-nvidia": self.optimum_nvidia,
            "nim": self.nim,
            "tensorrt": self.tensorrt,
        }
