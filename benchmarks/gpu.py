"""Checks training on a GPU, then times the `paper` presets beside a plain PyTorch loop, within 8 minutes.

python -m benchmarks.gpu [DATASET] [--only resume --only speed] [--method webly] [--device cpu --tiny]

It needs only the trainer's libraries. DATASET is a frozen dataset with web, unlabeled and held-out faces; by default,
one of drawn faces is made. The exit status is 1 if anything fails or runs out of time.
"""

import argparse  # Typer needs pydantic, which a bare GPU node may lack
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks import throughput
from benchmarks.gpu_checks import CHECKS, CheckSetup
from benchmarks.subprocesses import SubprocessError, run_in_subprocess
from benchmarks.synthetic_faces import write_synthetic_dataset
from curation.datasets.format import FrozenDataset
from curation.errors import FacemillError
from curation.runtime import progress
from curation.runtime.worker_process import count_cpus
from trainer import distributed, presets
from trainer.registry import METHODS
from trainer.settings import MachineSettings

SMALL_RUN = {
    "backbone": "small",
    "batch": 16,
    "steps": 24,
    "virface": {"rounds": 1, "dedup": "off"},
    "webly": {"ways": 4},
    "data": {"most_faces": 400, "masks": 0.5},
    "margin": {"sample_rate": 0.5},
    "machine": {"workers": 1, "threads": 1, "log_steps": 4},
}
TINY_ASSIGNMENTS = ["backbone=small", "batch=4", "steps=6", "webly.ways=2", "webly.relation=[8]", "machine.workers=0"]
SPEED_ASSIGNMENTS = ["data.masks=0.3"]
PERSON_COUNT = 400
TINY_PERSON_COUNT = 4
MEASURED_SECONDS = 5
TINY_MEASURED_SECONDS = 0.1
SHUTDOWN_SECONDS = 20
"""Of `--minutes`, reserved for imports and cleanup."""
CHECK_TIME_FRACTION = 0.55
"""The checks' share of the time, if the speed is measured too."""
COMPILE_CHECK_BYTES = 16 << 30
CHECK_BYTES = 2 << 30
"""The GPU memory to allow for one check."""


def describe_machine(device):
    """Return a description of the hardware, and the GPU's free bytes, or None for a CPU."""
    with distributed.init_distributed(MachineSettings(device=device)) as context:
        description = f"{context.describe_hardware()}, {count_cpus()} cores, PyTorch {torch.__version__}"
        return description, torch.cuda.mem_get_info()[0] if device == "cuda" else None


def call_check(name, setup):
    progress.listeners.append(lambda _: None)  # hides the runs' progress bars
    return CHECKS[name](setup)


def run_check(name, setup, deadline):
    """Return the status of the check `name`, and its line of the report."""
    start_time = time.monotonic()
    try:
        detail = run_in_subprocess(deadline, call_check, name, setup)
        status = "ok" if detail else "skipped"
    except SubprocessError as error:
        status, detail = "FAILED", str(error)
    except TimeoutError:
        status, detail = "TIMEOUT", f"Run it alone, with --only {name} --method {setup.method}."
    return status, f"{status:8}{setup.method:8} {name:14}{time.monotonic() - start_time:4.0f} s  {detail or ''}"


def run_checks(names, setups, free_bytes, deadline):
    """Run each check for each of `setups`, print the results, and return the (name, method) of those that failed.

    Compiling has a pool of its own, which takes at most two thirds of the GPU's memory.
    """
    compile_count = max(1, min(len(setups), int(2 / 3 * (free_bytes or 0) / COMPILE_CHECK_BYTES)))
    process_count = count_cpus() - compile_count
    if free_bytes:
        process_count = min(process_count, int(free_bytes / 3 / CHECK_BYTES))
    failures = set()
    with ThreadPoolExecutor(compile_count) as compile_pool, ThreadPoolExecutor(max(1, process_count)) as pool:
        futures = {}
        for name in names:
            for setup in setups:
                check_setup = replace(setup, output_directory=setup.output_directory / name)
                future = (compile_pool if name == "compile" else pool).submit(run_check, name, check_setup, deadline)
                futures[future] = (name, setup.method)
        for future in as_completed(futures):
            status, line = future.result()
            print(line, flush=True)
            if status not in ("ok", "skipped"):
                failures.add(futures[future])
    return failures


def measure_speed(setups, check_failures, seconds, deadline):
    """Print the speed table, and return whether it is complete. A method that did not compile in time runs without."""
    print(f"\n{throughput.TABLE_HEADER}", flush=True)
    is_complete = True
    for setup in setups:
        fallback_assignments = ["machine.compile=false"] if ("compile", setup.method) in check_failures else []
        settings = throughput.resolve_settings(setup.method, "paper", setup.speed_assignments + fallback_assignments)
        try:
            row = throughput.measure_table_row(setup.method, settings, setup.dataset, seconds, 1, deadline)
        except SubprocessError as error:
            row = f"{setup.method:8} FAILED {error}"
            is_complete = False
        except TimeoutError:
            row = f"{setup.method:8} TIMEOUT Run it alone, with --only speed --method {setup.method}."
            is_complete = False
        print(row, flush=True)
    return is_complete


def parse_arguments():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__.partition("\n")[0])
    parser.add_argument("dataset", nargs="?", type=Path, help="a frozen dataset; by default, one of drawn faces")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--method", choices=list(METHODS), action="append", help="by default, all")
    parser.add_argument("--only", choices=[*CHECKS, "speed"], action="append", help="a check, or the speed table")
    parser.add_argument("--no-speed", action="store_true", help="run only the checks")
    parser.add_argument("--tiny", action="store_true", help="use the smallest network, batches and dataset")
    parser.add_argument("--minutes", type=float, default=8, help="the time limit (default: %(default)s)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a training setting")
    return parser.parse_args()


def run_benchmark(arguments, work_directory):
    """Return whether everything that `arguments` select passed."""
    start_time = time.monotonic()
    total_seconds = 60 * arguments.minutes - SHUTDOWN_SECONDS
    assignments = [f"machine.device={arguments.device}", *(TINY_ASSIGNMENTS if arguments.tiny else []), *arguments.set]
    overrides = presets.merge_overrides(SMALL_RUN, presets.parse_overrides(None, assignments))
    presets.resolve_preset("arcface", "quick", overrides)  # reports a wrong setting once
    description, free_bytes = describe_machine(arguments.device)
    if arguments.dataset:
        dataset = FrozenDataset(arguments.dataset)
    else:
        person_count = TINY_PERSON_COUNT if arguments.tiny else PERSON_COUNT
        dataset = write_synthetic_dataset(work_directory / "dataset", person_count)
    print(f"{description}, {len(dataset):,} samples", flush=True)
    speed_assignments = SPEED_ASSIGNMENTS + assignments
    setups = [
        CheckSetup(method, dataset.directory, arguments.device, overrides, speed_assignments, work_directory / method)
        for method in dict.fromkeys(arguments.method or METHODS)
    ]
    parts = arguments.only or [*CHECKS, "speed"]
    measures_speed = "speed" in parts and not arguments.no_speed
    check_deadline = start_time + total_seconds * (CHECK_TIME_FRACTION if measures_speed else 1)
    failures = run_checks([name for name in CHECKS if name in parts], setups, free_bytes, check_deadline)
    seconds = TINY_MEASURED_SECONDS if arguments.tiny else MEASURED_SECONDS
    is_complete = not measures_speed or measure_speed(setups, failures, seconds, start_time + total_seconds)
    return is_complete and not failures


def main():
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory() as work_directory:
            sys.exit(0 if run_benchmark(arguments, Path(work_directory)) else 1)
    except FacemillError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
