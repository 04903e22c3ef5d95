import pytest

from app.services import stages
from app.services.dataset_import import resolve_dataset_name
from curation.datasets.format import FrozenDataset, write_dataset
from curation.erasure import service
from curation.errors import FacemillError
from curation.roster import get_or_create_person
from tests.support.cli_output import run_cli
from tests.support.synthetic_datasets import generate_samples, write_synthetic_dataset


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path / "other/my v1", generate_samples(["Ann Lee", "Bo Ng"]), {})


def erase_person(project, name):
    with project.catalog.write() as connection:
        get_or_create_person(connection, name)
    service.execute_erasure(project, service.preview_erasure(project, name, None, None, None))


def test_train_copies_dataset_at_path_once(project, dataset, monkeypatch):
    calls = []
    monkeypatch.setattr(stages, "train_model", lambda *arguments: calls.append(arguments[2:4]))
    monkeypatch.setattr("trainer.summary.format_summary", str)
    monkeypatch.chdir(dataset.directory.parent)
    for reference in (dataset.directory, "my v1", "my-v1", project.get_dataset_directory("my-v1")):
        run_cli("-C", project.root, "train", "arcface", "--dataset", reference)
    assert calls == 4 * [("my-v1", "arcface-my-v1")]
    [directory] = project.list_dataset_directories()
    assert [sample.jpeg for sample in FrozenDataset(directory)] == [sample.jpeg for sample in dataset]


def test_resolve_dataset_name_keeps_other_dataset_of_same_name(project, dataset):
    existing_hash = write_synthetic_dataset(project, "my-v1", generate_samples(["Cy Do"])).hash
    assert resolve_dataset_name(project, str(dataset.directory)) == f"my-v1-{dataset.hash[:8]}"
    assert FrozenDataset(project.get_dataset_directory("my-v1")).hash == existing_hash


def test_resolve_dataset_name_returns_successor_after_erasure(project, dataset):
    name = resolve_dataset_name(project, str(dataset.directory))
    erase_person(project, "Ann Lee")
    assert resolve_dataset_name(project, str(dataset.directory)) == name
    assert set(FrozenDataset(project.get_dataset_directory(name)).read_column("name")) == {"Bo Ng", None}


def test_resolve_dataset_name_rejects_erased_truncated_or_missing_dataset(project, dataset):
    with pytest.raises(FacemillError, match="is not a frozen dataset"):
        resolve_dataset_name(project, str(dataset.directory.parent))
    shard_path = dataset.directory / "shard-00000.bin"
    shard_path.write_bytes(shard_path.read_bytes()[:-1])
    with pytest.raises(FacemillError, match=r"my v1/shard-00000\.bin is damaged"):
        resolve_dataset_name(project, str(dataset.directory))
    erase_person(project, "Ann Lee")
    with pytest.raises(FacemillError, match="erased from this project"):
        resolve_dataset_name(project, str(dataset.directory))
    assert not list(project.datasets_directory.iterdir())
