from itertools import groupby

import numpy as np

from curation.datasets.format import Subset
from tests.support.small_runs import iter_steps, open_method


def test_webly_stage_two_follows_curriculum(dataset):
    overrides = {"steps": 40, "webly.ways": 2, "webly.replay": False, "webly.pace": 0.6}
    batches_by_phase = {"stage I": [], "stage II": []}
    with open_method("webly", dataset, overrides) as (method, loader):
        for step in iter_steps(method, loader):
            batches_by_phase[step.phase_name].append(step.batch_indices)
    rows = method.training_set.rows
    subsets = dataset.read_column("subset")[rows]
    stages = dataset.read_column("stage")[rows]
    clean_faces = np.concatenate([batch.faces for batch in batches_by_phase["stage I"]])
    web_faces = np.concatenate([batch.faces for batch in batches_by_phase["stage II"]])
    assert set(subsets[clean_faces]) == {Subset.CLEAN}
    assert set(subsets[web_faces]) == {Subset.WEB, Subset.DOUBTFUL}
    assert [stage for stage, _ in groupby(np.maximum.accumulate(stages[web_faces]))] == [0, 1, 2]
    assert not stages[web_faces[:18]].any()
    assert all(batch.stats["curriculum_stage"] == stages[batch.faces].max() for batch in batches_by_phase["stage II"])
