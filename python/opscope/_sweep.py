"""Profiles a grid of cases, or diffs models over a data set."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._case import Case, Row
from ._core import DiffReport, ExecutorOptions, Profile, save_tensors
from ._errors import InvalidInputError, SystemFailureError
from ._onnxruntime import FilePath
from ._pools import Pool, files_of, open_pool

if TYPE_CHECKING:
    import pandas
    from numpy.typing import ArrayLike

ATTEMPTS = 3  # For a case whose worker dies.
FORMAT = {"format": "opscope-sweep-case", "version": 1}

Settings = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


def listed(settings: Settings) -> list[dict[str, Any]]:
    """As plain JSON values, which NumPy's integers and paths are not."""
    each = [settings or {}] if settings is None or isinstance(settings, Mapping) else settings

    def plain(value: Any) -> object:
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    return [json.loads(json.dumps(dict(one), default=plain)) for one in each]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def content_digest(path: str, is_model: bool) -> str:
    hashed = hashlib.sha256()
    for name in files_of(path, is_model):
        try:
            with (Path(path).parent / name).open("rb") as file:
                while block := file.read(1 << 20):
                    hashed.update(block)
        except OSError as error:
            raise InvalidInputError(f"cannot read '{error.filename}': {error.strerror}") from error
    return hashed.hexdigest()


def keys_of(cases: list[Case]) -> list[str]:
    """A case is the same as long as its files' content and its settings are."""
    content = functools.cache(content_digest)
    seen: Counter[str] = Counter()
    keys = []
    for case in cases:
        key = digest(
            dataclasses.asdict(case)
            | {"model": content(case.model, True)}
            | {"sample": case.sample and content(case.sample, False)}
            | {"against": content(case.other_model, True) if case.other_model else case.against}
        )
        seen[key] += 1
        keys.append(f"{key[:32]}-{seen[key]}")
    return keys


def load_row(path: Path) -> Row | None:
    try:
        row: Row = json.loads(path.read_text())
    except (FileNotFoundError, ValueError):
        return None
    return row if FORMAT.items() <= row.items() else None


def save_row(path: Path, row: Row) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".tmp", delete=False) as file:
        json.dump(FORMAT | row, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def run_all(pool: Pool, cases: dict[str, Case], finish: Callable[[str, Row], None]) -> None:
    waiting = deque(cases)
    running: dict[futures.Future[Row], tuple[str, str]] = {}
    attempts: Counter[str] = Counter()
    suspects: set[str] = set()  # Places where a worker has just died, which may be gone for good.
    while waiting or running:
        places = pool.places()
        if not places:
            raise SystemFailureError("the cluster has no live node with a CPU")
        for case in {cases[key].gpus: cases[key] for key in waiting}.values():
            if not any(pool.fits(place, case) for place in places):
                raise SystemFailureError(
                    f"a case needs a node with {case.gpus} or more GPUs, and the cluster has none"
                )
        usable = [place for place in places if place not in suspects] or places
        for place in set(usable) - {place for place, _ in running.values()}:
            if key := next((key for key in waiting if pool.fits(place, cases[key])), ""):
                waiting.remove(key)
                attempts[key] += 1
                running[pool.submit(place, cases[key])] = place, key
        done, _ = futures.wait(running, timeout=5, return_when=futures.FIRST_COMPLETED)
        suspects.clear()
        for future in done:
            place, key = running.pop(future)
            if (failure := future.exception()) is None:
                finish(key, future.result() | {"attempts": attempts[key]})
            elif attempts[key] < ATTEMPTS:
                suspects.add(place)
                waiting.append(key)
            else:
                finish(key, {"error": f"its worker died: {failure}", "attempts": attempts[key]})


def summary(case: Case, text: str) -> Row:
    if case.is_measurement:
        profile = Profile.from_json(text)
        slowest = max(profile.steps, key=lambda step: step.median_us, default=None)
        return {
            "median_us": profile.run.plain_us,
            "low_us": profile.run.plain_ci95_us[0],
            "high_us": profile.run.plain_ci95_us[1],
            "slowest_step": slowest and slowest.name,
            "slowest_us": slowest and slowest.median_us,
            "peak_bytes": profile.memory.peak_bytes,
            "report": profile,
        }
    report = DiffReport.from_json(text)
    first = report.first_divergence
    return {
        "diverged": first is not None,
        "node": first and first.node,
        "tensor": first and first.tensor,
        "max_rel": max(row.error.max_rel for row in report.tensors),
        "report": report,
    }


def table_row(case: Case, sample: object, result: Row) -> Row:
    row = {"model": case.model} | ({} if sample is None else {"sample": sample})
    figures = summary(case, result["report"]) if "report" in result else {}
    rest = {"error": None} | {k: v for k, v in result.items() if k not in (*FORMAT, "report")}
    taken = row.keys() | case.options.keys() | figures.keys() | rest.keys()
    shape = {f"shape.{name}" if name in taken else name: size for name, size in case.shape.items()}
    return row | shape | case.options | figures | rest


def sweep(
    models: FilePath | Sequence[FilePath],
    shapes: Settings = None,
    options: Settings = None,
    *,
    data: Iterable[FilePath | Mapping[str, ArrayLike]] | None = None,
    against: FilePath | Mapping[str, Any] | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    save: FilePath | None = None,
    progress: Callable[[int, int], None] | None = None,
    **keywords: Any,
) -> pandas.DataFrame:
    """Runs every combination of a model, a shape, some options and a sample, for a row each.

    shapes: each gives symbolic dimensions their sizes, or inputs their shapes.
    options: each holds `DebugExecutor`'s keywords.
    data: tensor files, or arrays by name. With it or with `against`, cases are diffs, not profiles.
    against: "reference" (the default), "onnxruntime", another model, or options that differ.
    cluster: the address of a Ray cluster, or "auto". By default, cases run in local processes.
    workers: how many local diffs run at a time. A profile always has its machine to itself.
    save: a folder that keeps finished cases for good. Without it they are kept until the sweep
        is whole, so that the same call takes up an interrupted one.
    keywords: for `profile` or `diff`, such as `budget_ms` or `rtol`.
    """
    import pandas

    paths = [models] if isinstance(models, str | os.PathLike) else models
    reference: str | dict[str, Any] | None = None if data is None else "reference"
    if against is not None:
        reference = listed(against)[0] if isinstance(against, Mapping) else str(against)
    check_keywords(listed(options) + ([reference] if isinstance(reference, dict) else []))
    with tempfile.TemporaryDirectory() as scratch:
        samples: list[tuple[object, str | None]] = [(None, None)] if data is None else []
        for index, sample in enumerate(() if data is None else data):
            if isinstance(sample, Mapping):
                samples.append((index, f"{scratch}/{index}.safetensors"))
                save_tensors(f"{scratch}/{index}.safetensors", sample)
            else:
                samples.append((str(sample), str(sample)))
        grid = list(itertools.product(paths, listed(shapes), listed(options), samples))
        cases = [
            Case(str(model), shape, chosen, sample[1], reference, listed(keywords)[0])
            for model, shape, chosen, sample in grid
        ]
        keys = keys_of(cases)
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(save) if save else cache / "opscope/sweeps" / digest([keys, cluster])[:32]
        folder.mkdir(parents=True, exist_ok=True)
        results = {key: row for key in keys if (row := load_row(folder / f"{key}.json"))}

        def finish(key: str, row: Row) -> None:
            if "error" not in row:
                save_row(folder / f"{key}.json", row)
            results[key] = row
            if progress:
                progress(len(results), len(keys))

        if rest := {key: case for key, case in zip(keys, cases, strict=True) if key not in results}:
            pool = open_pool(cluster, workers, measures=reference is None)
            try:
                run_all(pool, rest, finish)
            finally:
                pool.close()
    if not save:
        shutil.rmtree(folder, ignore_errors=True)
    rows = zip(cases, grid, keys, strict=True)
    return pandas.DataFrame([table_row(case, each[3][0], results[key]) for case, each, key in rows])


def check_keywords(all_options: list[dict[str, Any]]) -> None:
    known = [name for name, member in vars(ExecutorOptions).items() if isinstance(member, property)]
    for name in {name for options in all_options for name in options}.difference(known):
        raise InvalidInputError(f"unknown option '{name}'; expected one of {', '.join(known)}")
