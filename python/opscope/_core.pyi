from collections.abc import Callable, Iterator, Mapping, Sequence
import os
import pathlib
from typing import Any, Literal, overload

import numpy.typing
import pandas


def version() -> str: ...

def set_log_level(level: str) -> None:
    """
    What is logged to standard error: debug, info, warn (the default), error or off.
    """

def limits() -> dict[str, int]:
    """What is refused as too large."""

def set_limits(**limits: int) -> None:
    """Changes some of them, for the whole process."""

class TensorType:
    """A dtype and a shape."""

    def __repr__(self) -> str: ...

    @property
    def dtype(self) -> str: ...

    @property
    def shape(self) -> list[int]: ...

class Dim:
    """A size (-1 unless fixed), a symbol, or neither."""

    def __repr__(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def symbol(self) -> str: ...

class TensorInfo:
    """What is known before any input is given."""

    @property
    def name(self) -> str: ...

    @property
    def dtype(self) -> str: ...

    @property
    def shape(self) -> list[Dim] | None: ...

    def __repr__(self) -> str: ...

class NodeInfo:
    """A node, under a name that is unique."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def domain(self) -> str: ...

    @property
    def inputs(self) -> list[str]: ...

    @property
    def outputs(self) -> list[str]: ...

    @property
    def index(self) -> int: ...

class Model:
    """A checked graph and its weights. Threads may share it."""

    @staticmethod
    def load(path: str | os.PathLike[str], *, params: str | os.PathLike[str] | None = None, allow_native: bool = False, lib: str | os.PathLike[str] | None = None, weights: Callable[[str], numpy.typing.ArrayLike | None] | None = None) -> Model:
        """Reads graph JSON, ONNX or a TVM model, telling which from the content."""

    @overload
    @staticmethod
    def parse(content: str, *, params: str | os.PathLike[str] | None = None, allow_native: bool = False, lib: str | os.PathLike[str] | None = None, weights: Callable[[str], numpy.typing.ArrayLike | None] | None = None) -> Model:
        """The same from memory."""

    @overload
    @staticmethod
    def parse(content: bytes, *, params: str | os.PathLike[str] | None = None, allow_native: bool = False, lib: str | os.PathLike[str] | None = None, weights: Callable[[str], numpy.typing.ArrayLike | None] | None = None) -> Model: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes ONNX if the name ends in .onnx, and otherwise graph JSON."""

    @property
    def inputs(self) -> list[TensorInfo]: ...

    @property
    def outputs(self) -> list[TensorInfo]: ...

    @property
    def weights(self) -> list[TensorInfo]: ...

    @property
    def nodes(self) -> list[NodeInfo]: ...

    def _modules(self) -> list[str]: ...

def _weight_files(model: str | os.PathLike[str]) -> list[str]: ...

def generate_inputs(model: Model, given: Mapping[str, numpy.typing.ArrayLike] = {}, shapes: Mapping[str, Sequence[int]] = {}, dims: Mapping[str, int] = {}, seed: int = 0) -> dict[str, numpy.typing.NDArray[Any]]:
    """Makes a valid value for each input that `given` lacks."""

def load_tensor(path: str | os.PathLike[str]) -> numpy.typing.NDArray[Any]:
    """Reads a file that holds exactly one tensor."""

def load_tensors(path: str | os.PathLike[str]) -> dict[str, numpy.typing.NDArray[Any]]:
    """Reads a .npy, .npz, .safetensors, .params or .pb file."""

def load_checkpoint(folder: str | os.PathLike[str]) -> dict[str, numpy.typing.NDArray[Any]]:
    """The tensors of a dump or a checkpoint, with their checksums verified."""

def save_tensor(path: str | os.PathLike[str], tensor: numpy.typing.ArrayLike) -> None: ...

def save_tensors(path: str | os.PathLike[str], tensors: Mapping[str, numpy.typing.ArrayLike]) -> None:
    """The extension chooses the format."""

class StepTensor:
    """A tensor as a step reads or writes it."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> TensorType: ...

    @property
    def layout(self) -> str: ...

class StepInfo:
    """One kernel launch."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def kernel(self) -> str: ...

    @property
    def device(self) -> str: ...

    @property
    def nodes(self) -> list[str]: ...

    @property
    def ops(self) -> list[str]: ...

    @property
    def parent(self) -> str: ...

    @property
    def module(self) -> str: ...

    @property
    def inputs(self) -> list[StepTensor]: ...

    @property
    def outputs(self) -> list[StepTensor]: ...

    @property
    def flops(self) -> int: ...

    @property
    def kernel_flops(self) -> int: ...

    @property
    def bytes(self) -> int: ...

    @property
    def weight_bytes(self) -> int: ...

    @property
    def live_bytes(self) -> int: ...

    @property
    def attributes(self) -> dict[str, str]: ...

    @property
    def declined(self) -> list[str]: ...

class ElidedNode:
    """A node that is in no step."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def reason(self) -> str: ...

class Machine:
    """Where a report was made."""

    def __repr__(self) -> str: ...

    @property
    def cpu(self) -> str: ...

    @property
    def simd(self) -> str: ...

    @property
    def cores(self) -> int: ...

    @property
    def accelerator(self) -> str: ...

    @property
    def system(self) -> str: ...

    @property
    def compiler(self) -> str: ...

    @property
    def opscope(self) -> str: ...

    @property
    def flush_to_zero(self) -> bool | None: ...

class RunOptions:
    """The executor's options in force."""

    def __repr__(self) -> str: ...

    @property
    def kernels(self) -> str: ...

    @property
    def fuse(self) -> bool: ...

    @property
    def disabled_fusions(self) -> list[str]: ...

    @property
    def precision(self) -> str: ...

    @property
    def emulate(self) -> str: ...

    @property
    def tuning(self) -> str: ...

class LiveTensor:
    """A tensor that is alive at the peak."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def bytes(self) -> int: ...

class MemoryUse:
    """In bytes."""

    def __repr__(self) -> str: ...

    @property
    def weight_bytes(self) -> int: ...

    @property
    def arena_bytes(self) -> int: ...

    @property
    def scratch_bytes(self) -> int: ...

    @property
    def peak_bytes(self) -> int: ...

    @property
    def peak_step(self) -> str: ...

    @property
    def peak_tensors(self) -> list[LiveTensor]: ...

class Statistics:
    """Of a set of times."""

    def __repr__(self) -> str: ...

    @property
    def count(self) -> int: ...

    @property
    def median_us(self) -> float: ...

    @property
    def ci95_us(self) -> list[float]: ...

    @property
    def mean_us(self) -> float: ...

    @property
    def min_us(self) -> float: ...

    @property
    def max_us(self) -> float: ...

    @property
    def variance_us2(self) -> float: ...

    @property
    def p90_us(self) -> float: ...

    @property
    def outliers(self) -> int: ...

    @property
    def trimmed_mean_us(self) -> float: ...

    @property
    def trimmed_variance_us2(self) -> float: ...

    @staticmethod
    def of(samples_us: Sequence[float]) -> Statistics: ...

class Span:
    """A stretch of time that something took."""

    def __init__(self, name: str, category: str, track: str, start_us: float, duration_us: float) -> None: ...

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def category(self) -> str: ...

    @property
    def track(self) -> str: ...

    @property
    def start_us(self) -> float: ...

    @property
    def duration_us(self) -> float: ...

class ReportHeader:
    """What a report says about its run."""

    @property
    def model(self) -> str: ...

    @property
    def device(self) -> str: ...

    @property
    def threads(self) -> int: ...

    @property
    def machine(self) -> Machine: ...

    @property
    def inputs(self) -> list[StepTensor]: ...

    @property
    def memory(self) -> MemoryUse: ...

    @property
    def elided(self) -> list[ElidedNode]: ...

    @property
    def warnings(self) -> list[str]: ...

    @property
    def options(self) -> RunOptions | None: ...

    @property
    def seed(self) -> int | None: ...

    @seed.setter
    def seed(self, seed: int | None) -> None: ...

class PlanReport(ReportHeader):
    """Steps and memory."""

    def to_table(self, width: int = 120, max_rows: int = 0) -> str: ...

    def to_json(self) -> str: ...

    def to_csv(self) -> str: ...

    @staticmethod
    def from_json(text: str) -> PlanReport: ...

    def to_pandas(self) -> pandas.DataFrame: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

    @property
    def steps(self) -> list[StepInfo]: ...

class BenchReport:
    """Times of whole runs."""

    def to_table(self, width: int = 120, max_rows: int = 0) -> str: ...

    def to_json(self) -> str: ...

    def to_csv(self) -> str: ...

    @staticmethod
    def from_json(text: str) -> BenchReport: ...

    def to_pandas(self) -> pandas.DataFrame: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

    @property
    def model(self) -> str: ...

    @property
    def device(self) -> str: ...

    @property
    def threads(self) -> int: ...

    @property
    def machine(self) -> Machine: ...

    @property
    def median_us(self) -> float: ...

    @property
    def ci95_us(self) -> list[float]: ...

    @property
    def first_us(self) -> float: ...

    @property
    def samples_us(self) -> list[float]: ...

    @property
    def options(self) -> RunOptions | None: ...

    @property
    def seed(self) -> int | None: ...

    @seed.setter
    def seed(self, seed: int | None) -> None: ...

class StepTiming(StepInfo):
    """A step's time by itself."""

    def __repr__(self) -> str: ...

    @property
    def number(self) -> int: ...

    @property
    def samples_us(self) -> list[float]: ...

    @property
    def median_us(self) -> float: ...

    @property
    def first_us(self) -> float: ...

    @property
    def calls(self) -> int: ...

    @property
    def note(self) -> str: ...

class TimingReport(ReportHeader):
    """Each step's time, in execution order."""

    def to_table(self, width: int = 120, max_rows: int = 0) -> str: ...

    def to_json(self) -> str: ...

    def to_csv(self) -> str: ...

    @staticmethod
    def from_json(text: str) -> TimingReport: ...

    def to_pandas(self) -> pandas.DataFrame: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

    @property
    def steps(self) -> list[StepTiming]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, arg: int, /) -> StepTiming: ...

    def __iter__(self) -> Iterator[StepTiming]: ...

class KernelChoice:
    """The fastest kernel for a step."""

    def __repr__(self) -> str: ...

    @property
    def step(self) -> str: ...

    @property
    def default_kernel(self) -> str: ...

    @property
    def default_us(self) -> float: ...

    @property
    def kernel(self) -> str: ...

    @property
    def us(self) -> float: ...

class TuningReport:
    """The result of `tune`."""

    def to_table(self, width: int = 120, max_rows: int = 0) -> str: ...

    def to_json(self) -> str: ...

    def to_csv(self) -> str: ...

    @staticmethod
    def from_json(text: str) -> TuningReport: ...

    def to_pandas(self) -> pandas.DataFrame: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

    @property
    def choices(self) -> list[KernelChoice]: ...

class DeviceKernel:
    """One kernel that a GPU ran."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def us(self) -> float: ...

class StepProfile(StepInfo):
    """A step's time within a run."""

    def __repr__(self) -> str: ...

    @property
    def count(self) -> int: ...

    @property
    def median_us(self) -> float: ...

    @property
    def ci95_us(self) -> list[float]: ...

    @property
    def mean_us(self) -> float: ...

    @property
    def min_us(self) -> float: ...

    @property
    def max_us(self) -> float: ...

    @property
    def variance_us2(self) -> float: ...

    @property
    def p90_us(self) -> float: ...

    @property
    def outliers(self) -> int: ...

    @property
    def trimmed_mean_us(self) -> float: ...

    @property
    def trimmed_variance_us2(self) -> float: ...

    @property
    def samples_us(self) -> list[float]: ...

    @property
    def first_us(self) -> float: ...

    @property
    def calls(self) -> int: ...

    @property
    def flops_per_s(self) -> float: ...

    @property
    def bytes_per_s(self) -> float: ...

    @property
    def bound(self) -> str: ...

    @property
    def winnable_us(self) -> float: ...

    @property
    def subnormal_inputs(self) -> int: ...

    @property
    def note(self) -> str: ...

    @property
    def metrics(self) -> dict[str, float]: ...

    @property
    def device_kernels(self) -> list[DeviceKernel]: ...

class Bandwidth:
    """For one size of working set."""

    def __repr__(self) -> str: ...

    @property
    def working_set_bytes(self) -> int: ...

    @property
    def bytes_per_s(self) -> float: ...

class Ceiling:
    """The most that a device was measured to do."""

    def __repr__(self) -> str: ...

    @property
    def device(self) -> str: ...

    @property
    def flops_per_s(self) -> float: ...

    @property
    def bandwidths(self) -> list[Bandwidth]: ...

class RunProfile:
    """Whole runs, plain and observed."""

    def __repr__(self) -> str: ...

    @property
    def runs(self) -> int: ...

    @property
    def warmup_runs(self) -> int: ...

    @property
    def first_us(self) -> float: ...

    @property
    def plain_us(self) -> float: ...

    @property
    def plain_ci95_us(self) -> list[float]: ...

    @property
    def profiled_us(self) -> float: ...

    @property
    def steps_us(self) -> float: ...

    @property
    def timer_us(self) -> float: ...

    @property
    def other_us(self) -> float: ...

    @property
    def observer_us(self) -> float: ...

    @property
    def observer_ci95_us(self) -> list[float]: ...

    @property
    def noise(self) -> float: ...

    @property
    def plain_samples_us(self) -> list[float]: ...

    @property
    def profiled_samples_us(self) -> list[float]: ...

    @property
    def target_noise(self) -> float: ...

    @property
    def budget_ms(self) -> float: ...

class Profile(ReportHeader):
    """Each step's time inside whole runs."""

    def to_table(self, width: int = 120, max_rows: int = 0) -> str: ...

    def to_json(self) -> str: ...

    def to_csv(self) -> str: ...

    @staticmethod
    def from_json(text: str) -> Profile: ...

    def to_pandas(self) -> pandas.DataFrame: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

    def to_html(self) -> str: ...

    @property
    def steps(self) -> list[StepProfile]: ...

    @property
    def run(self) -> RunProfile: ...

    @property
    def ceilings(self) -> list[Ceiling]: ...

    @property
    def timeline(self) -> list[Span]: ...

    @property
    def grouped_by(self) -> str: ...

    def grouped(self, key: Literal['op', 'shape', 'module']) -> Profile: ...

    def to_trace(self) -> str: ...

class Change:
    """A step's time before and after."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def verdict(self) -> str: ...

    @property
    def before_us(self) -> float: ...

    @property
    def after_us(self) -> float: ...

    @property
    def ratio(self) -> float: ...

    @property
    def ratio_ci95(self) -> list[float]: ...

    @property
    def note(self) -> str: ...

class Comparison:
    """The slower steps come first."""

    def to_table(self, width: int = 120, max_rows: int = 0) -> str: ...

    def to_json(self) -> str: ...

    def to_csv(self) -> str: ...

    @staticmethod
    def from_json(text: str) -> Comparison: ...

    def to_pandas(self) -> pandas.DataFrame: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

    @property
    def steps(self) -> list[Change]: ...

    @property
    def run(self) -> Change: ...

    @property
    def runs(self) -> int: ...

    @property
    def threshold(self) -> float: ...

    @property
    def warnings(self) -> list[str]: ...

    @property
    def regressed(self) -> bool: ...

class NodeOutput:
    """One of a node's outputs."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def node(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def dtype(self) -> str: ...

    @property
    def shape(self) -> list[int]: ...

    @property
    def recomputed(self) -> bool: ...

    @property
    def trips(self) -> list[int]: ...

class TensorError:
    """How far a tensor is from another."""

    def __repr__(self) -> str: ...

    @property
    def max_abs(self) -> float: ...

    @property
    def max_rel(self) -> float: ...

    @property
    def index(self) -> int: ...

    @property
    def ours(self) -> float: ...

    @property
    def theirs(self) -> float: ...

    @property
    def rel_l2(self) -> float: ...

    @property
    def cosine(self) -> float: ...

    @property
    def sqnr_db(self) -> float: ...

class TensorDiff(NodeOutput):
    """A row of a diff."""

    def __repr__(self) -> str: ...

    @property
    def reference(self) -> str: ...

    @property
    def error(self) -> TensorError: ...

    @property
    def own(self) -> TensorError | None: ...

    @property
    def inherited(self) -> float: ...

    @property
    def rtol(self) -> float: ...

    @property
    def verdict(self) -> str: ...

    @property
    def note(self) -> str: ...

class Divergence:
    """Where two runs part."""

    def __repr__(self) -> str: ...

    @property
    def node(self) -> str: ...

    @property
    def tensor(self) -> str: ...

    @property
    def row(self) -> int: ...

    @property
    def reason(self) -> str: ...

    @property
    def suspects(self) -> list[str]: ...

class OutputDiff:
    """One of the model's outputs."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def error(self) -> TensorError | None: ...

    @property
    def verdict(self) -> str: ...

class Amplifier:
    """Where an error grows most."""

    def __repr__(self) -> str: ...

    @property
    def node(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def tensor(self) -> str: ...

    @property
    def row(self) -> int: ...

    @property
    def input_sqnr_db(self) -> float: ...

    @property
    def sqnr_db(self) -> float: ...

class DiffReport:
    """The result of `diff`."""

    def to_table(self, width: int = 120, max_rows: int = 0) -> str: ...

    def to_json(self) -> str: ...

    def to_csv(self) -> str: ...

    @staticmethod
    def from_json(text: str) -> DiffReport: ...

    def to_pandas(self) -> pandas.DataFrame: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

    def to_html(self) -> str: ...

    @property
    def model(self) -> str: ...

    @property
    def against(self) -> str: ...

    @property
    def first_divergence(self) -> Divergence | None: ...

    @property
    def tensors(self) -> list[TensorDiff]: ...

    @property
    def unmatched(self) -> list[str]: ...

    @property
    def only_reference(self) -> list[str]: ...

    @property
    def warnings(self) -> list[str]: ...

    @property
    def outputs(self) -> list[OutputDiff]: ...

    @property
    def amplifier(self) -> Amplifier | None: ...

class TensorSensitivity:
    """The harm of rounding it."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def node(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def kind(self) -> str: ...

    @property
    def scale(self) -> float: ...

    @property
    def sqnr_db(self) -> float: ...

    @property
    def output(self) -> str: ...

    @property
    def harm(self) -> TensorError: ...

class SensitivityReport:
    """The most harmful tensors come first."""

    def to_table(self, width: int = 120, max_rows: int = 0) -> str: ...

    def to_json(self) -> str: ...

    def to_csv(self) -> str: ...

    @staticmethod
    def from_json(text: str) -> SensitivityReport: ...

    def to_pandas(self) -> pandas.DataFrame: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

    @property
    def model(self) -> str: ...

    @property
    def quantized(self) -> str: ...

    @property
    def tensors(self) -> list[TensorSensitivity]: ...

class TensorStats:
    """The first four are of finite elements."""

    def __repr__(self) -> str: ...

    @property
    def min(self) -> float: ...

    @property
    def max(self) -> float: ...

    @property
    def mean(self) -> float: ...

    @property
    def deviation(self) -> float: ...

    @property
    def zeros(self) -> int: ...

    @property
    def subnormals(self) -> int: ...

    @property
    def infs(self) -> int: ...

    @property
    def nans(self) -> int: ...

    @property
    def float16_overflows(self) -> int: ...

    @staticmethod
    def of(tensor: numpy.typing.ArrayLike) -> TensorStats: ...

class TensorCheck(NodeOutput):
    """A row of a check."""

    def __repr__(self) -> str: ...

    @property
    def stats(self) -> TensorStats: ...

    @property
    def origin(self) -> str: ...

class FindingInput:
    """An input of a finding's node."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def value(self) -> float: ...

    @property
    def stats(self) -> TensorStats: ...

class Finding:
    """Where an Inf or a NaN is created."""

    def __repr__(self) -> str: ...

    @property
    def node(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def tensor(self) -> str: ...

    @property
    def index(self) -> int: ...

    @property
    def position(self) -> list[int]: ...

    @property
    def trips(self) -> list[int]: ...

    @property
    def value(self) -> float: ...

    @property
    def inputs(self) -> list[FindingInput]: ...

    @property
    def note(self) -> str: ...

    @property
    def fate(self) -> str: ...

class CheckReport:
    """The result of `check`."""

    def to_table(self, width: int = 120, max_rows: int = 0) -> str: ...

    def to_json(self) -> str: ...

    def to_csv(self) -> str: ...

    @staticmethod
    def from_json(text: str) -> CheckReport: ...

    def to_pandas(self) -> pandas.DataFrame: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

    def to_html(self) -> str: ...

    @property
    def model(self) -> str: ...

    @property
    def first_inf(self) -> Finding | None: ...

    @property
    def first_nan(self) -> Finding | None: ...

    @property
    def first_nonfinite(self) -> Finding | None: ...

    @property
    def first_bad_scale(self) -> Finding | None: ...

    @property
    def tensors(self) -> list[TensorCheck]: ...

    @property
    def warnings(self) -> list[str]: ...

    @property
    def found(self) -> bool: ...

class Timeline:
    """Collects spans from timers and executors."""

    def __init__(self) -> None: ...

    def add(self, span: Span) -> None: ...

    @property
    def spans(self) -> list[Span]: ...

    def to_trace(self) -> str:
        """JSON that Perfetto opens."""

class TimerSummary:
    """One timer's samples."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def calls(self) -> int: ...

    @property
    def total_us(self) -> float: ...

    @property
    def count(self) -> int: ...

    @property
    def median_us(self) -> float: ...

    @property
    def ci95_us(self) -> list[float]: ...

    @property
    def mean_us(self) -> float: ...

    @property
    def min_us(self) -> float: ...

    @property
    def max_us(self) -> float: ...

    @property
    def variance_us2(self) -> float: ...

    @property
    def p90_us(self) -> float: ...

    @property
    def outliers(self) -> int: ...

    @property
    def trimmed_mean_us(self) -> float: ...

    @property
    def trimmed_variance_us2(self) -> float: ...

    @property
    def samples_us(self) -> list[float]: ...

class TimerReport:
    """The largest total first."""

    def to_table(self, width: int = 120, max_rows: int = 0) -> str: ...

    def to_json(self) -> str: ...

    def to_csv(self) -> str: ...

    @staticmethod
    def from_json(text: str) -> TimerReport: ...

    def to_pandas(self) -> pandas.DataFrame: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __getstate__(self) -> str: ...

    def __setstate__(self, arg: str, /) -> None: ...

    @property
    def timers(self) -> list[TimerSummary]: ...

class Timer:
    """A `with` block takes a sample, unless an exception leaves it."""

    def start(self) -> None: ...

    def stop(self) -> float:
        """Takes a sample and returns it, or NaN if the timer is off."""

    def cancel(self) -> None: ...

    def reset(self) -> None: ...

    def set_enabled(self, enabled: bool) -> None: ...

    @property
    def enabled(self) -> bool: ...

    def summary(self) -> TimerSummary: ...

    def __enter__(self) -> Timer: ...

    def __exit__(self, type: object | None, value: object | None, traceback: object | None) -> None: ...

class Timers:
    """Named timers for the code around a model."""

    def __init__(self, skip_first: int = 0, window: int = 0, synchronize: bool = False, nvtx: bool = False, device: str = 'cuda') -> None: ...

    def timer(self, name: str, skip_first: int = 0, window: int = 0, synchronize: bool = False, nvtx: bool = False, device: str = 'cuda') -> Timer:
        """A timer with options of its own."""

    def __getitem__(self, name: str) -> Timer: ...

    def set_enabled(self, enabled: bool) -> None: ...

    def record_into(self, timeline: Timeline | None) -> None: ...

    def summary(self) -> TimerReport: ...

    def report(self, file: object | None = None) -> None:
        """Prints the summary, unless quiet, and gives it to each hook."""

    def set_quiet(self, quiet: bool) -> None: ...

    def add_hook(self, after_report: Callable[[TimerReport], None]) -> None: ...

    def reset(self) -> None: ...

class MetricCollector:
    """Counts something for each step of a profile."""

    def __init__(self) -> None: ...

    def prepare(self) -> list[str]:
        """Once for each profile. Returns warnings."""

    def start(self) -> None: ...

    def stop(self) -> dict[str, float]:
        """The amounts since `start`."""

def builtin_metrics(names: Sequence[str] = ['all']) -> MetricCollector:
    """
    A collector of cycles, instructions, page_faults, cpu_time_us and the like.
    """

class ExecutorOptions:
    """An executor's keywords."""

    def __repr__(self) -> str: ...

    @property
    def device(self) -> str: ...

    @property
    def threads(self) -> int: ...

    @property
    def kernels(self) -> Literal['fast', 'reference']: ...

    @property
    def fuse(self) -> bool: ...

    @property
    def disabled_fusions(self) -> list[str]: ...

    @property
    def max_cached_plans(self) -> int: ...

    @property
    def precision(self) -> Literal['fp32', 'tf32', 'fp16', 'bf16']: ...

    @property
    def tuning(self) -> pathlib.Path | None: ...

    @property
    def emulate(self) -> Literal['fp32', 'tf32', 'fp16', 'bf16']: ...

    @property
    def checkpoint_root(self) -> pathlib.Path | None: ...

class GraphExecutor:
    """Runs a Model, one call at a time."""

    def __init__(self, model: Model, device: str = 'cpu', threads: int = 0, kernels: Literal['fast', 'reference'] = 'fast', fuse: bool = True, disabled_fusions: Sequence[str] = [], max_cached_plans: int = 16, precision: Literal['fp32', 'tf32', 'fp16', 'bf16'] = 'fp32', tuning: str | os.PathLike[str] | None = None, emulate: Literal['fp32', 'tf32', 'fp16', 'bf16'] = 'fp32', checkpoint_root: str | os.PathLike[str] | None = None) -> None: ...

    @property
    def inputs(self) -> list[TensorInfo]: ...

    @property
    def outputs(self) -> list[TensorInfo]: ...

    def set_input(self, input: str | int, value: numpy.typing.ArrayLike) -> None:
        """Copies `value` in."""

    def set_inputs(self, values: Mapping[str, numpy.typing.ArrayLike]) -> None: ...

    @overload
    def load_params(self, params: Mapping[str, numpy.typing.ArrayLike]) -> None:
        """Replaces some or all weights, for this executor alone."""

    @overload
    def load_params(self, params: str | os.PathLike[str]) -> None: ...

    def run(self) -> None: ...

    def get_output(self, output: str | int) -> numpy.typing.NDArray[Any]:
        """A copy, which keeps its values across later runs."""

    @property
    def model(self) -> Model: ...

    @property
    def options(self) -> ExecutorOptions: ...

    @property
    def machine(self) -> Machine: ...

    def set_input_zero_copy(self, input: str | int, value: object) -> None:
        """Each run reads `value`'s own memory."""

    def set_output_zero_copy(self, output: str | int, destination: object | None) -> None:
        """Each run writes the output there. None undoes it."""

    def get_output_zero_copy(self, output: str | int) -> numpy.typing.NDArray[Any]:
        """The executor's own memory, which the next run overwrites."""

    def get_input(self, input: str | int) -> numpy.typing.NDArray[Any]: ...

    def flush_checkpoints(self) -> None: ...

class CapturedTensor:
    """A copy of a node's output."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def node(self) -> str: ...

    @property
    def value(self) -> numpy.typing.NDArray[Any]: ...

    @property
    def recomputed(self) -> bool: ...

    @property
    def trips(self) -> list[int]: ...

class DebugExecutor(GraphExecutor):
    """A GraphExecutor that can be timed and looked into."""

    def __init__(self, model: Model, device: str = 'cpu', threads: int = 0, kernels: Literal['fast', 'reference'] = 'fast', fuse: bool = True, disabled_fusions: Sequence[str] = [], max_cached_plans: int = 16, precision: Literal['fp32', 'tf32', 'fp16', 'bf16'] = 'fp32', tuning: str | os.PathLike[str] | None = None, emulate: Literal['fp32', 'tf32', 'fp16', 'bf16'] = 'fp32', checkpoint_root: str | os.PathLike[str] | None = None) -> None: ...

    def plan(self) -> PlanReport:
        """The steps and memory for the current inputs."""

    def get_tensor(self, name: str) -> numpy.typing.NDArray[Any]:
        """Runs what the tensor needs, and returns a copy."""

    def get_node_output(self, node: str | int, output: int = 0) -> numpy.typing.NDArray[Any]: ...

    def bench(self, runs: int = 0, warmup: int = 3, progress: Callable[[int, int], None] | None = None) -> BenchReport:
        """Times whole runs, unobserved."""

    def run_individual(self, number: int = 10, repeat: int = 5, min_repeat_ms: float = 0.0, mode: Literal['isolated', 'in-order'] = 'isolated', node: str | int | None = None, cooldown_ms: float = 0.0, cold_cache: bool = False, deadline_ms: float = 0.0, cooldown_every: int = 1, progress: Callable[[int, int], None] | None = None) -> TimingReport:
        """Times each step by itself."""

    def profile(self, runs: int = 0, noise: float = 0.01, budget_ms: float = 3000.0, collectors: Sequence[MetricCollector] = [], device_kernels: bool = False, progress: Callable[[int, int], None] | None = None) -> Profile:
        """Times each step inside whole runs."""

    def dump(self, path: str | os.PathLike[str], only: Sequence[str] = [], until: str | int | None = None, ops: Sequence[str] = [], stats_only: bool = False, progress: Callable[[int, int], None] | None = None) -> int:
        """Saves tensors in a folder or a file, and returns their number."""

    @overload
    def diff(self, reference: DebugExecutor, rtol: float | None = None, atol: float | None = None, renames: Mapping[str, str] = {}, progress: Callable[[int, int], None] | None = None, ignore: Sequence[str] = []) -> DiffReport:
        """Finds the first node that differs from another executor's."""

    @overload
    def diff(self, reference: Mapping[str, numpy.typing.ArrayLike], rtol: float | None = None, atol: float | None = None, renames: Mapping[str, str] = {}, progress: Callable[[int, int], None] | None = None, ignore: Sequence[str] = []) -> DiffReport:
        """Or from these tensors."""

    @overload
    def diff(self, reference: str | os.PathLike[str], rtol: float | None = None, atol: float | None = None, renames: Mapping[str, str] = {}, progress: Callable[[int, int], None] | None = None, ignore: Sequence[str] = []) -> DiffReport:
        """Or from a dump or a tensor file."""

    def diff_reference_kernels(self, rtol: float | None = None, atol: float | None = None, renames: Mapping[str, str] = {}, progress: Callable[[int, int], None] | None = None, ignore: Sequence[str] = []) -> DiffReport:
        """Or from the reference kernels."""

    def check(self, ignore: Sequence[str] = [], progress: Callable[[int, int], None] | None = None) -> CheckReport:
        """Finds the nodes that create the first Inf and the first NaN."""

    def execute_node(self, node: str | int) -> None:
        """Runs what this node needs."""

    def debug_get_output(self, tensor_or_node: str | int) -> numpy.typing.NDArray[Any]: ...

    def set_tensor(self, name: str, value: numpy.typing.ArrayLike) -> None:
        """Replaces a tensor for everything that follows it."""

    def clear_replacements(self) -> None: ...

    def trace(self, timeline: Timeline) -> None:
        """Runs, and adds the steps to a timeline."""

    def save_state(self, folder: str | os.PathLike[str], node: str | int) -> None: ...

    def resume(self, folder: str | os.PathLike[str]) -> None: ...

    def tune(self, path: str | os.PathLike[str], progress: Callable[[int, int], None] | None = None) -> TuningReport:
        """Adds each step's fastest kernel to a tuning file."""

    def extract(self, path: str | os.PathLike[str], to: str | int, from_: str | int | None = None, json: bool = False) -> list[pathlib.Path]:
        """
        Writes some nodes as a model of their own, with their real inputs and outputs.
        """

    def capture(self, receive: Callable[[CapturedTensor], None], only: Sequence[str] = [], until: str | int | None = None, ops: Sequence[str] = [], stats_only: bool = False, progress: Callable[[int, int], None] | None = None) -> None:
        """Runs the graph, and hands over each node's outputs as they appear."""

    def sensitivity(self, quantized: Model | None = None, progress: Callable[[int, int], None] | None = None) -> SensitivityReport:
        """Quantizes one tensor at a time, and ranks them by harm to the outputs."""

@overload
def compare(before: Profile, after: Profile, threshold: float = 0.1, min_share: float = 0.001, runs: int = 0, budget_ms: float = 10000.0, progress: Callable[[int, int], None] | None = None) -> Comparison:
    """Tells regressions from noise, in two profiles."""

@overload
def compare(before: DebugExecutor, after: DebugExecutor, threshold: float = 0.1, min_share: float = 0.001, runs: int = 0, budget_ms: float = 10000.0, progress: Callable[[int, int], None] | None = None) -> Comparison:
    """Or runs two executors by turns."""

class RemoteExecutor:
    """
    Runs a model where `opscope serve` runs. Every path is on this machine.
    """

    def __init__(self, address: str, model: str | os.PathLike[str], *, params: str | os.PathLike[str] | None = None, allow_native: bool = False, lib: str | os.PathLike[str] | None = None, token: str = '', tls_ca: str | os.PathLike[str] | None = None, deadline_s: float = 0.0, device: str = 'cpu', threads: int = 0, kernels: Literal['fast', 'reference'] = 'fast', fuse: bool = True, disabled_fusions: Sequence[str] = [], max_cached_plans: int = 16, precision: Literal['fp32', 'tf32', 'fp16', 'bf16'] = 'fp32', tuning: str | os.PathLike[str] | None = None, emulate: Literal['fp32', 'tf32', 'fp16', 'bf16'] = 'fp32', checkpoint_root: str | os.PathLike[str] | None = None) -> None: ...

    def beside(self, model: str | os.PathLike[str], *, params: str | os.PathLike[str] | None = None, allow_native: bool = False, lib: str | os.PathLike[str] | None = None, device: str = 'cpu', threads: int = 0, kernels: Literal['fast', 'reference'] = 'fast', fuse: bool = True, disabled_fusions: Sequence[str] = [], max_cached_plans: int = 16, precision: Literal['fp32', 'tf32', 'fp16', 'bf16'] = 'fp32', tuning: str | os.PathLike[str] | None = None, emulate: Literal['fp32', 'tf32', 'fp16', 'bf16'] = 'fp32', checkpoint_root: str | os.PathLike[str] | None = None) -> RemoteExecutor:
        """Another model, or other options, on the same server."""

    def generate_inputs(self, given: Mapping[str, numpy.typing.ArrayLike] = {}, shapes: Mapping[str, Sequence[int]] = {}, dims: Mapping[str, int] = {}, seed: int = 0) -> dict[str, numpy.typing.NDArray[Any]]: ...

    @property
    def inputs(self) -> list[TensorInfo]: ...

    @property
    def outputs(self) -> list[TensorInfo]: ...

    def set_input(self, input: str | int, value: numpy.typing.ArrayLike) -> None:
        """Copies `value` in."""

    def set_inputs(self, values: Mapping[str, numpy.typing.ArrayLike]) -> None: ...

    def load_params(self, params: Mapping[str, numpy.typing.ArrayLike]) -> None:
        """Replaces some or all weights, for this executor alone."""

    def run(self) -> None: ...

    def get_output(self, output: str | int) -> numpy.typing.NDArray[Any]:
        """A copy, which keeps its values across later runs."""

    def plan(self) -> PlanReport:
        """The steps and memory for the current inputs."""

    def get_tensor(self, name: str) -> numpy.typing.NDArray[Any]:
        """Runs what the tensor needs, and returns a copy."""

    def get_node_output(self, node: str | int, output: int = 0) -> numpy.typing.NDArray[Any]: ...

    def bench(self, runs: int = 0, warmup: int = 3, progress: Callable[[int, int], None] | None = None) -> BenchReport:
        """Times whole runs, unobserved."""

    def run_individual(self, number: int = 10, repeat: int = 5, min_repeat_ms: float = 0.0, mode: Literal['isolated', 'in-order'] = 'isolated', node: str | int | None = None, cooldown_ms: float = 0.0, cold_cache: bool = False, deadline_ms: float = 0.0, cooldown_every: int = 1, progress: Callable[[int, int], None] | None = None) -> TimingReport:
        """Times each step by itself."""

    def profile(self, runs: int = 0, noise: float = 0.01, budget_ms: float = 3000.0, collectors: Sequence[MetricCollector] = [], device_kernels: bool = False, progress: Callable[[int, int], None] | None = None) -> Profile:
        """Times each step inside whole runs."""

    def dump(self, path: str | os.PathLike[str], only: Sequence[str] = [], until: str | int | None = None, ops: Sequence[str] = [], stats_only: bool = False, progress: Callable[[int, int], None] | None = None) -> int:
        """Saves tensors in a folder or a file, and returns their number."""

    @overload
    def diff(self, reference: RemoteExecutor, rtol: float | None = None, atol: float | None = None, renames: Mapping[str, str] = {}, progress: Callable[[int, int], None] | None = None, ignore: Sequence[str] = []) -> DiffReport:
        """Finds the first node that differs from another executor's."""

    @overload
    def diff(self, reference: Mapping[str, numpy.typing.ArrayLike], rtol: float | None = None, atol: float | None = None, renames: Mapping[str, str] = {}, progress: Callable[[int, int], None] | None = None, ignore: Sequence[str] = []) -> DiffReport:
        """Or from these tensors."""

    @overload
    def diff(self, reference: str | os.PathLike[str], rtol: float | None = None, atol: float | None = None, renames: Mapping[str, str] = {}, progress: Callable[[int, int], None] | None = None, ignore: Sequence[str] = []) -> DiffReport:
        """Or from a dump or a tensor file."""

    def diff_reference_kernels(self, rtol: float | None = None, atol: float | None = None, renames: Mapping[str, str] = {}, progress: Callable[[int, int], None] | None = None, ignore: Sequence[str] = []) -> DiffReport:
        """Or from the reference kernels."""

    def check(self, ignore: Sequence[str] = [], progress: Callable[[int, int], None] | None = None) -> CheckReport:
        """Finds the nodes that create the first Inf and the first NaN."""

class OpNode:
    """The node that a custom op is being asked about."""

    @property
    def name(self) -> str: ...

    @property
    def input_types(self) -> list[TensorType]: ...

    @property
    def replay(self) -> bool:
        """The call is for timing or recomputation."""

    def int_attr(self, name: str, fallback: int) -> int: ...

    def float_attr(self, name: str, fallback: float) -> float: ...

    def string_attr(self, name: str, fallback: str) -> str: ...

    def ints_attr(self, name: str, fallback: Sequence[int]) -> list[int]: ...

    def floats_attr(self, name: str, fallback: Sequence[float]) -> list[float]: ...

def register_op(name: str, run: Callable[[OpNode, list[Any]], object], *, domain: str = '', output_dtypes: Sequence[str] = (), output_shapes: Callable[[OpNode], Sequence[Sequence[int]]] | None = None, has_side_effects: bool = False) -> None:
    """
    Adds an op for models loaded from now on. `run` returns an array, or a tuple of them.
    """

class VectorCase:
    """A case that has been written."""

    def __repr__(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def folder(self) -> pathlib.Path: ...

    @property
    def output(self) -> TensorType: ...

    @property
    def warnings(self) -> list[str]: ...

@overload
def write_vectors(spec: str | os.PathLike[str], folder: str | os.PathLike[str], only: Sequence[str] = [], seed: int | None = None, regenerate_input: bool = False, regenerate_weights: bool = False, regenerate_biases: bool = False) -> list[VectorCase]:
    """Writes C test vectors for each case of a JSON spec."""

@overload
def write_vectors(executor: DebugExecutor, node: str | int, folder: str | os.PathLike[str], name: str = '', activation_bits: int = 8, weight_bits: int = 8, bias_bits: int = 0, per_channel: bool | None = None, rounding: Literal['double', 'single'] = 'double') -> VectorCase:
    """Or for one node, with its inputs in this run."""

def _tvm_to_json(model: Model, profile: Profile) -> str: ...

def _tvm_to_csv(model: Model, profile: Profile) -> str: ...

def _tvm_as_profile(timing: TimingReport) -> Profile: ...

def _tvm_call(executor: DebugExecutor, name: str, *arguments: object) -> object: ...

def _tvm_dump(executor: DebugExecutor, root: str | os.PathLike[str], only: Sequence[str] = [], until: str | int | None = None, ops: Sequence[str] = [], stats_only: bool = False, progress: Callable[[int, int], None] | None = None) -> pathlib.Path: ...
