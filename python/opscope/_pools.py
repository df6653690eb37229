"""Where a sweep's cases run."""

from __future__ import annotations

import dataclasses
import json
import logging
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

from ._affinity import usable_cpus
from ._case import Case, Row, run_case
from ._core import _weight_files
from ._errors import SystemFailureError, UnsupportedError


class Pool(Protocol):
    def places(self) -> list[str]:
        """Each takes one case at a time."""

    def fits(self, place: str, case: Case) -> bool:
        """Whether that place has the devices that the case needs."""

    def submit(self, place: str, case: Case) -> Future[Row]:
        """The future fails if the worker dies."""

    def close(self) -> None:
        """Stops whatever still runs."""


class LocalPool:
    """A new process for each case: OpenMP does not survive a fork, and a crash ends one case."""

    def __init__(self, workers: int) -> None:
        self.workers = workers
        self.threads = ThreadPoolExecutor(workers)
        self.processes: dict[str, subprocess.Popen[str]] = {}

    def places(self) -> list[str]:
        return [str(number) for number in range(self.workers)]

    def fits(self, place: str, case: Case) -> bool:
        return True  # Or the case will say what this machine lacks.

    def submit(self, place: str, case: Case) -> Future[Row]:
        start = (
            f"import os, sys; os.sched_setaffinity(0, {usable_cpus()}); sys.path[:] = {sys.path!r};"
            "import opscope._case as c; c.main()"
        )
        pipe = subprocess.PIPE
        process = self.processes[place] = subprocess.Popen(
            [sys.executable, "-c", start], stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )

        def finish() -> Row:
            output, log = process.communicate(json.dumps(dataclasses.asdict(case)))
            if process.returncode != 0:
                last_words = "".join(f": {line}" for line in log.splitlines()[-1:])
                raise SystemFailureError(f"exit code {process.returncode}{last_words}")
            row: Row = json.loads(output)
            return row

        return self.threads.submit(finish)

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()
        self.threads.shutdown()


def files_of(path: str, is_model: bool) -> list[str]:
    """Relative to the path's folder, with its own name first."""
    return [Path(path).name, *(_weight_files(path) if is_model else [])]


def run_with_files(case: Case, **members: dict[str, bytes]) -> Row:
    """Runs a case with the files that some of its members name, in place of their paths."""
    with tempfile.TemporaryDirectory() as scratch:
        paths: dict[str, Any] = {}
        for member, files in members.items():
            for name, content in files.items():
                path = Path(scratch, member, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                paths.setdefault(member, str(path))
        return run_case(dataclasses.replace(case, **paths))


class RayPool:
    """Files travel through Ray's object store, so the nodes need no shared file system."""

    def __init__(self, address: str) -> None:
        try:
            import ray
        except ImportError as error:
            raise UnsupportedError("a cluster needs Ray; install the package ray") from error
        self.ray: Any = ray
        self.owns_connection = not ray.is_initialized()
        if self.owns_connection:
            ray.init(address=address, log_to_driver=False, logging_level=logging.WARNING)
        self.task = self.ray.remote(max_calls=1, max_retries=0)(run_with_files)
        self.models: dict[str, Any] = {}
        self.running: dict[str, Any] = {}
        self.resources: dict[str, dict[str, float]] = {}

    def places(self) -> list[str]:
        self.resources = {
            node["NodeID"]: node["Resources"]
            for node in self.ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        }
        return list(self.resources)

    def fits(self, place: str, case: Case) -> bool:
        return self.resources[place].get("GPU", 0) >= case.gpus

    def stored(self, path: str, is_model: bool) -> Any:
        if path in self.models:
            return self.models[path]
        folder = Path(path).parent
        files = {name: (folder / name).read_bytes() for name in files_of(path, is_model)}
        reference = self.ray.put(files)
        if is_model:
            self.models[path] = reference
        return reference

    def submit(self, place: str, case: Case) -> Future[Row]:
        """It asks for the whole node, so that Ray puts nothing else there."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        files = {"model": self.stored(case.model, True)}
        if case.other_model:
            files["against"] = self.stored(case.other_model, True)
        if case.sample:
            files["sample"] = self.stored(case.sample, False)
        self.running[place] = self.task.options(
            num_cpus=self.resources[place]["CPU"],
            num_gpus=self.resources[place].get("GPU", 0),
            scheduling_strategy=NodeAffinitySchedulingStrategy(place, soft=False),
        ).remote(case, **files)
        future: Future[Row] = self.running[place].future()
        return future

    def close(self) -> None:
        for reference in self.running.values():
            self.ray.cancel(reference, force=True)
        if self.owns_connection:
            self.ray.shutdown()


def open_pool(cluster: str | None, workers: int | None, measures: bool) -> Pool:
    if cluster:
        return RayPool(cluster)
    return LocalPool(1 if measures else workers or len(usable_cpus()))
