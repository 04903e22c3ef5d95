import shutil
from dataclasses import replace

import pytest

from curation.datasets.format import write_dataset
from curation.errors import FacemillError
from curation.files.run_records import MODEL_FILE, RunRecord, RunState
from tests.support.requirements import require_shared_path
from trainer import initialization, presets
from trainer.train import train_model


def test_train_model_refuses_default_start_from_erased_run(samples, tmp_path):
    runs_directory = tmp_path / "runs"
    record = RunRecord(runs_directory / "first", RunState.FINISHED, "arcface", "quick", "v1", "hash", {}, "2026-01-01")
    record.folder.mkdir(parents=True)
    record.save()
    model_path = shutil.copyfile(require_shared_path("models", "mobilefacenet.onnx"), record.folder / MODEL_FILE)
    dataset = write_dataset(tmp_path / "v2", samples[:4], {}, None, model_path)
    settings = presets.resolve_preset("arcface", "quick", {"backbone": "onnx"})
    initialization.reject_erased_embedder(settings, dataset, runs_directory)

    replace(record, erased="2026-02-01").save()
    initialization.reject_erased_embedder(replace(settings, init="sface"), dataset, runs_directory)
    with pytest.raises(FacemillError, match="is the run first, which trained on data that was erased on 2026-02-01"):
        train_model("arcface", dataset.directory, runs_directory / "second", None, {})
    assert not (runs_directory / "second" / "run.json").exists()
