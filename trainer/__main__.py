"""The entry point of `python -m trainer` and `torchrun -m trainer`, which train without a project."""

import argparse  # Typer needs pydantic, which a bare GPU node may lack
import os
import signal
import sys
from pathlib import Path

from curation.errors import explain_error
from curation.runtime import cpu
from trainer import presets
from trainer.registry import METHODS


def main() -> None:
    parser = argparse.ArgumentParser("python -m trainer", description="Train on a frozen dataset, or resume a run.")
    parser.add_argument("method", choices=list(METHODS))
    parser.add_argument("--dataset", type=Path, required=True, metavar="FOLDER", help="a frozen dataset")
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="the run; one that is there resumes")
    parser.add_argument("--preset", choices=presets.PRESETS, help="by default, quick")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change one setting")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    arguments = parser.parse_args()
    overrides = presets.parse_overrides(arguments.config, arguments.set)
    cpu.limit_array_threads()
    # Imported late: `--help` needs no PyTorch, and NumPy reads the thread limit when it is imported.
    from trainer.summary import format_summary
    from trainer.train import train_model

    run = train_model(arguments.method, arguments.dataset, arguments.out, arguments.preset, overrides)
    if run.result:
        print(format_summary(run), flush=True)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        # A communication thread that wakes during interpreter shutdown aborts its process, and torchrun then kills
        # rank 0 before it has written the model. This process has closed its files, so it can skip the shutdown.
        os._exit(0)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if (message := explain_error(error)) is None:
            raise
        sys.exit(f"Error: {message}")
