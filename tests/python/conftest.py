"""These tests drive the command, with NumPy, ONNX and ONNX Runtime as independent judges."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is on by default, and is read at import.
os.environ["OPSCOPE_POISON"] = "1"
os.environ["OPSCOPE_PYTHON"] = sys.executable

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("OPSCOPE_BUILD", ROOT / "build/release")).resolve() / "bin"

# The Python package, for this process and for those that it starts.
sys.path.insert(0, str(BIN.parent / "python"))
os.environ |= {"PYTHONPATH": sys.path[0], "OPSCOPE_BUILD": str(BIN.parent)}


class Command:
    """Runs opscope in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, code=0, **options):
        done = subprocess.run(
            [BIN / "opscope", *map(str, arguments)],
            cwd=self.folder,
            capture_output=True,
            timeout=120,
            **options,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
        assert done.returncode == code, done.stderr
        return done

    def json(self, *arguments):
        def refuse(word):
            raise AssertionError(f"{word} is not JSON")

        return json.loads(self(*arguments, "--format", "json").stdout, parse_constant=refuse)

    def error(self, *arguments, code=2, **options):
        """The one message of a refusal."""
        done = self(*arguments, code=code, **options)
        assert done.stdout == ""
        (message,) = (line for line in done.stderr.splitlines() if "generated input" not in line)
        assert message.startswith("opscope: error: ")
        return message

    def graph(self, nodes, inputs=None, name="g.json", **more):
        """Writes graph JSON. A node is a dict, or (op, inputs, output)."""
        nodes = [
            n
            if isinstance(n, dict)
            else {"name": n[2], "op": n[0], "inputs": n[1], "outputs": n[2:]}
            for n in nodes
        ]
        inputs = [
            {"name": key, "dtype": "float32", "shape": shape}
            for key, shape in ({"x": [2]} if inputs is None else inputs).items()
        ]
        graph = {"format": "opscope", "version": 1, "inputs": inputs, "nodes": nodes}
        graph |= {"outputs": nodes[-1]["outputs"], **more}
        (self.folder / name).write_text(json.dumps(graph))
        return name


@pytest.fixture
def opscope(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def package():
    return pytest.importorskip("opscope", reason="built without Python")
