from curation.datasets.format import Subset
from trainer.data.training_set import TrainingSet
from trainer.settings import DataSettings

LABELED_SUBSETS = (Subset.CLEAN, Subset.WEB)


def test_training_set_selects_originals_of_training_split(dataset):
    training_set = TrainingSet(dataset, LABELED_SUBSETS, DataSettings(), 0)
    keys = dataset.read_column("key")
    expected_keys = [f"{person}-{photo}" for person in range(11) for photo in range(4 if person < 5 else 3)]
    assert list(keys[training_set.rows]) == expected_keys
    assert list(training_set.weights[:2]) == [2, 1]
    assert list(training_set.mask_probabilities[:2]) == [0.5, 0]
    assert keys[training_set.masked_copy_rows[0]] == "0-m"


def test_training_set_subsamples_to_limit(dataset):
    assert len(TrainingSet(dataset, LABELED_SUBSETS, DataSettings(most_faces=20), 0)) == 20
