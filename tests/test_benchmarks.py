import importlib
import pkgutil
import re

import benchmarks
from benchmarks.__main__ import BENCHMARK_ARGUMENTS
from tests.support import requirements


def test_benchmarks_are_importable_registered_and_documented():
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    runnable_names = {name for name in names if hasattr(importlib.import_module(f"benchmarks.{name}"), "main")}
    page = (requirements.REPOSITORY_ROOT / "docs/benchmarks.md").read_text("utf-8")
    assert set(BENCHMARK_ARGUMENTS) == runnable_names
    assert set(re.findall(r"`benchmarks\.(\w+)", page)) == runnable_names
