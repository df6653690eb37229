"""Serves opscope's commands, a line of JSON each, with one adapter's sessions."""

from __future__ import annotations

import fcntl
import importlib
import importlib.util
import json
import os
import resource
import socket
import sys
import time
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from . import Request

COMMANDS, LIFELINE = 3, 4  # Descriptors.

ANY_ADAPTER = """\
from types import SimpleNamespace

adapter = {{"__name__": "adapter"}}
exec({source!r}, adapter)
request = SimpleNamespace(model=model, inputs=inputs, tensors=[], threads={threads},
                          options={options!r}, profile=False, folder=".")
session = adapter["Session"](request)
session.run()
outputs = session.tensors()
"""


def load_adapter(name: str) -> ModuleType:
    if not name.endswith(".py"):
        return importlib.import_module(f"{__package__}.{name}")
    sys.path.append(str(Path(name).parent))
    spec = importlib.util.spec_from_file_location("opscope_adapter", name)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, "Session"):
        raise ValueError("expected an adapter, which defines the class Session")
    return module


class Host:
    def __init__(self) -> None:
        self.sessions: dict[str, Any] = {}
        self.requests: dict[str, Request] = {}
        self.steps: dict[str, list[Any]] = {}

    def start(self, adapter: str) -> None:
        self.adapter = load_adapter(adapter)

    def open(self, session: str, inputs: dict[str, str], **settings: Any) -> dict[str, Any]:
        import numpy as np

        request = Request(inputs={name: np.load(file) for name, file in inputs.items()}, **settings)
        opened = self.sessions[session] = self.adapter.Session(request)
        self.requests[session] = request
        self.steps[session] = []
        about = opened.describe() if hasattr(opened, "describe") else {}
        return {**about, "profiles": hasattr(opened, "steps") or hasattr(opened, "trace")}

    def close(self, session: str) -> None:
        for table in (self.sessions, self.requests, self.steps):
            table.pop(session, None)

    def run(self, session: str, seconds: float) -> list[float]:
        """Runs at least once and for so long, and returns the microseconds of each."""
        opened = self.sessions[session]
        run, clock = opened.run, time.perf_counter
        has_steps = self.requests[session].profile and hasattr(opened, "steps")
        times: list[float] = []
        end = clock() + seconds
        while not times or clock() < end:
            start = clock()
            run()
            times.append(1e6 * (clock() - start))
            if has_steps:
                self.steps[session].append(list(opened.steps()))
        return times

    def rest(self) -> None:
        """Waits until no thread spins, which would slow whatever is timed next."""
        for _ in range(100):
            before = time.process_time()
            time.sleep(0.005)
            if time.process_time() - before < 0.001:
                return

    def tensors(self, session: str) -> dict[str, str]:
        import numpy as np

        files: dict[str, str] = {}
        for name, value in self.sessions[session].tensors().items():
            if hasattr(value, "__array__") and np.asarray(value).dtype.kind in "biuf":
                files[name] = os.path.join(self.requests[session].folder, f"{len(files)}.npy")
                np.save(files[name], np.asarray(value, order="C"))
        return files

    def profile(self, session: str) -> dict[str, Any]:
        opened = self.sessions.pop(session)
        if hasattr(opened, "steps"):
            return {"runs": self.steps.pop(session)}
        trace, graph = opened.trace()
        return {"trace": trace, "graph": graph}

    def script(self, session: str) -> str:
        opened, request = self.sessions[session], self.requests[session]
        if hasattr(opened, "script"):
            return str(opened.script())
        source = Path(str(self.adapter.__file__)).read_text("utf-8")
        return ANY_ADAPTER.format(source=source, threads=request.threads, options=request.options)


def failure(error: Exception, command: str) -> dict[str, Any]:
    """A ValueError, or a refusal to load, is the request's fault. Any other is the runtime's."""
    traceback.print_exc()
    if isinstance(error, ImportError):
        return {"error": f"{error}, under {sys.executable}", "kind": "missing"}
    is_refusal = command in ("start", "open") or isinstance(error, ValueError)
    text = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
    return {"error": " ".join(text.split()), "kind": "refused" if is_refusal else "failed"}


def main() -> None:
    # If opscope is killed, this socket closes, and SIGIO ends all of us, even inside a runtime.
    fcntl.fcntl(LIFELINE, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(LIFELINE, fcntl.F_SETFL, os.O_ASYNC)
    os.set_inheritable(COMMANDS, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A user's own adapter may load these runtimes too.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    host = Host()
    channel = socket.socket(fileno=COMMANDS)
    for line in channel.makefile("rb"):
        arguments = json.loads(line)
        command = arguments.pop("command")
        try:
            reply = json.dumps({"result": getattr(host, command)(**arguments)}, default=float)
        except Exception as error:
            reply = json.dumps(failure(error, command))
        channel.sendall(reply.encode() + b"\n")
