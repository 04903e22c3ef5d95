"""Resolves the model names and training options that a user gives. Neither needs a project."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from curation.errors import FacemillError
from curation.layout import SETTINGS_FILE
from curation.runtime.progress import print_notice
from trainer import presets


def resolve_model_path(root: Path, name: str) -> str:
    """Return "dlib" or an ONNX file's path. The project in `root` is opened only if `name` is a run's name.

    Warns if a file that Facemill did not train fails the self-test.
    """
    from curation.faces.embedding import embedders
    from trainer.evaluation.models import resolve_model

    def get_run_directory(run_name: str) -> Path:
        if not (root / SETTINGS_FILE).is_file():
            raise FacemillError(
                f"There is no model {run_name}. Give an ONNX file or one of "
                f"{', '.join(embedders.BUILT_IN_MODEL_NAMES)}, or name a run's project with -C."
            )
        from app.services.projects import open_project

        with open_project(root) as project:
            return project.get_run_directory(run_name)

    model = resolve_model(name, get_run_directory)
    if embedders.is_third_party_file(model) and not (result := embedders.run_self_test(model)).passed:
        print_notice(f"Warning: {result.describe_failure(name)}")
    return model


def parse_training_overrides(
    method: str, preset: str | None, config_path: Path | None, assignments: Sequence[str]
) -> dict[str, Any]:
    """Return the overrides in `config_path` and the KEY=VALUE `assignments`.

    They are validated here, so that an invalid one fails before the stages that precede training.
    """
    overrides = presets.parse_overrides(config_path, assignments)
    presets.resolve_preset(method, preset or "quick", overrides)
    return overrides
