"""Writes the type stub of a built module beside it."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from nanobind.stubgen import StubGen


def main() -> None:
    path = Path(sys.argv[1])
    # An empty package, since the real one needs NumPy, which a build does not have.
    sys.modules["opscope"] = ModuleType("opscope")
    spec = importlib.util.spec_from_file_location("opscope._core", path)
    assert spec is not None
    core = importlib.util.module_from_spec(spec)
    assert spec.loader is not None
    spec.loader.exec_module(core)
    generator = StubGen(core, include_private=True)
    generator.put(core)
    text = generator.get().replace("os.PathLike", "os.PathLike[str]")
    stub = path.with_name("_core.pyi")
    stub.unlink(missing_ok=True)
    stub.write_text(text.replace("*arguments)", "*arguments: object)"))


if __name__ == "__main__":
    main()
