"""The `curate` stage: analyzes new photos, then checks labels, duplicates, test overlap and groups.

The rules of `curation.verdicts` update `TaggedPhoto` records in place, and each depends on the ones before it.
`_update_verdicts` applies them in this order:

    Rule                       Requires                       Sets
    1. load_tagged_photos      analyzed photos                `candidates`, or a verdict if there are none
    2. select_candidate_faces  `candidates`                   fewer or more `candidates`, and their embedding rows
    3. select_tagged_faces     embedding rows                 `face`
    4. group_duplicates        `face`                         nothing; 5 counts each of its sets as one photo
    5. check_labels            `face`, duplicate sets         a verdict for each `face`
    6. resolve_duplicates      verdicts, to rank a set        duplicate and label_conflict verdicts
    7. remove_holdout_overlap  all other verdicts             test_overlap verdicts

A new label check belongs in rule 5: add it to `curation.verdicts.identity.LABEL_CHECKS`. A rule that can keep a photo
must not follow rule 6 or 7, or it would readmit duplicates and test people.
"""

from functools import partial

from curation.catalog.person_decisions import read_person_decisions
from curation.config.settings import CurateSettings, GroupSettings
from curation.faces import model_registry
from curation.faces.embedding import embedders
from curation.project import Project
from curation.steps.analyze import AnalyzeStep
from curation.steps.blur import MeasureBlurStep
from curation.steps.duplicates import find_duplicate_pairs
from curation.steps.executor import Executor
from curation.steps.groups import estimate_groups
from curation.steps.load_embeddings import load_full_face_embeddings, load_second_views, load_upper_face_embeddings
from curation.steps.load_photos import load_tagged_photos
from curation.steps.save_verdicts import save_verdicts
from curation.steps.source_masks import apply_source_masks
from curation.verdicts import duplicates, face_selection, holdout_leakage, identity


def run_curation(project: Project, settings: CurateSettings, group_settings: GroupSettings, executor: Executor) -> int:
    """Process the new photos, faces and pairs on `executor`, then recompute every verdict and group estimate.

    Returns the number of photos that were analyzed.
    """
    model_name = embedders.get_model_name(settings.embedder)
    with project.lock("curate"):
        _fetch_models(settings)
        analyzed_count = executor.run_step(AnalyzeStep(project.store, settings, model_name))
        with project.catalog.write() as connection:
            apply_source_masks(connection)
        executor.run_step(MeasureBlurStep(project.store))
        _update_verdicts(project, settings, model_name, executor)
        estimate_groups(project, group_settings, settings.embedder, executor)
    return analyzed_count


def _update_verdicts(project: Project, settings: CurateSettings, model_name: str, executor: Executor) -> None:
    """Apply the verdict rules in the order that the module's docstring specifies, and save the results."""
    with project.catalog.read() as connection:
        decisions = read_person_decisions(connection)
        all_items = load_tagged_photos(connection, settings.min_face, model_name, decisions)

    compute_embeddings = partial(load_full_face_embeddings, project, settings, model_name, all_items, executor)
    embeddings = face_selection.select_candidate_faces(all_items, compute_embeddings)
    embeddings = load_upper_face_embeddings(project, settings, model_name, all_items, embeddings, executor)
    items = [item for item in all_items if item.candidates]
    face_selection.select_tagged_faces(items, embeddings)
    # Reload without the unselected faces: the next run will not see them, and must reach the same verdicts.
    embeddings = load_upper_face_embeddings(project, settings, model_name, items, embeddings, executor)

    duplicate_pairs = []
    if settings.near_duplicates:
        duplicate_pairs = find_duplicate_pairs(project, model_name, items, embeddings, executor)
    duplicate_sets = duplicates.group_duplicates(items, duplicate_pairs)
    alias_candidates = identity.check_labels(
        items,
        embeddings,
        duplicates.get_duplicate_group_ids(duplicate_sets),
        settings.strictness,
        partial(load_second_views, project, settings, model_name, executor),
    )
    for members in duplicate_sets:
        duplicates.resolve_duplicates(members)
    overlaps = holdout_leakage.remove_holdout_overlap(
        all_items, embeddings, decisions.distinct_pairs, decisions.confirmed_overlaps
    )

    save_verdicts(project, model_name, all_items, alias_candidates, overlaps, decisions)


def _fetch_models(settings: CurateSettings) -> None:
    """Download and verify the models once, before the workers that need them start."""
    if settings.detector == "yunet":
        model_registry.locate_model(model_registry.YUNET)
    if settings.embedder == embedders.DLIB_MODEL_NAME:
        model_registry.locate_model(model_registry.DESCRIPTOR)
    model_registry.locate_model(model_registry.LANDMARKS_5)
