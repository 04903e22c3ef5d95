"""`freeze`: writes the faces of a plan, with masked copies, as an immutable dataset."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from curation.arrays import split_batches
from curation.catalog.annotations import SOURCE_ROOT
from curation.catalog.database import iter_chunks
from curation.catalog.faces import load_stored_faces
from curation.catalog.funnel import compute_funnel
from curation.catalog.tables.analysis import Analysis
from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import FetchStatus, Sighting, Source, Tag
from curation.catalog.tombstones import NAME_KINDS, Tombstones
from curation.config.settings import FreezeSettings, GroupSettings
from curation.datasets.format import FrozenDataset, Sample, Split, hash_texture, write_dataset
from curation.datasets.info import ModelDescription
from curation.datasets.origins import make_relative_origin
from curation.datasets.plan import DatasetPlan
from curation.datasets.planner import plan_dataset, record_plan
from curation.datasets.quality_filters import get_quality_limits, remove_unset_limits
from curation.datasets.sample_builder import SampleFields, build_samples
from curation.datasets.summary import summarize_plan
from curation.enums import SourceRole
from curation.errors import FacemillError
from curation.faces import model_registry
from curation.files import atomic
from curation.masks.fabric import read_texture_file
from curation.masks.settings import MaskSettings
from curation.project import Project
from curation.reports.removals import count_removals_by_group
from curation.review import audit
from curation.runtime.progress import track_progress
from curation.steps.executor import Executor
from curation.store.stored_face import StoredFace

_BATCH_SIZE = 64
_QUERY_BATCH_SIZE = 1024
_MIN_FACES_PER_WORKER = 400
_ENTRY_FIELDS = ["tag_id", "face_id", "photo", "person", "is_holdout", "label", "subset", "confidence", "stage", "rank"]


@dataclass(frozen=True)
class Recipe:
    """The embedding model's name and the settings of a freeze. The field names are stored in `dataset.json`."""

    model: str
    freeze: FreezeSettings
    groups: GroupSettings
    mask: MaskSettings


def freeze_dataset(
    project: Project, name: str | None, recipe: Recipe, executor: Executor, embedder_path: Path | None = None
) -> FrozenDataset:
    """Write the dataset `name`, or return it if it exists with the same fingerprint.

    If `name` is None, use the first of v1, v2, ... that is unused or has the same fingerprint. `embedder_path` is the
    ONNX file of `recipe.model`, of which the dataset keeps a copy.
    """
    with project.lock("freeze"), project.catalog.read() as connection:
        planned_at = get_utc_now()
        _check_tests_collected(connection)
        plan = plan_dataset(project, connection, recipe.model, recipe.freeze, recipe.groups)
        if not len(plan.entries):
            if get_quality_limits(recipe.freeze) and plan.excluded_counts:
                reasons = "; ".join(f"{face_count:,} {reason}" for reason, face_count in plan.excluded_counts.items())
                raise FacemillError(f"Every face is left out: {reasons}. Relax the quality filters.")
            raise FacemillError("No face is kept, so there is nothing to freeze. `facemill status` lists the reasons.")
        texture = read_texture_file(recipe.mask.texture) if recipe.mask.texture else None
        fingerprint = _compute_fingerprint(connection, plan, _describe_recipe(recipe, hash_texture(texture)))
        directory = _select_directory(project, name, fingerprint)
        if directory.exists():
            record_plan(project, plan, recipe.freeze)
            return _publish_dataset(project, FrozenDataset(directory))

        model_registry.locate_model(model_registry.LANDMARKS_68)
        record_plan(project, plan, recipe.freeze)
        atomic.remove_partial_files(project.datasets_directory)
        noise = audit.estimate_label_noise(connection)
        mask_counts = Counter[str]()  # filled while the samples are written
        summary = {
            "created": get_utc_now().isoformat(timespec="seconds") + "Z",
            "planned_at": planned_at.isoformat(),
            "fingerprint": fingerprint,
            "settings": _describe_recipe(recipe, recipe.mask.texture and Path(recipe.mask.texture).name),
            "funnel": compute_funnel(connection).to_json(),
            "removed": count_removals_by_group(connection, recipe.groups),
            "audit": asdict(noise) if noise else None,
            "models": _describe_models(connection, recipe),
            **summarize_plan(plan),
            "masks": mask_counts,
        }
        process_batch = partial(build_samples, project.store, recipe.freeze, recipe.mask)
        max_processes = len(plan.entries) // _MIN_FACES_PER_WORKER
        with (
            track_progress("Freezing", len(plan.entries), "faces") as advance,
            closing(
                executor.map_batches(process_batch, _iter_face_batches(connection, plan), max_processes)
            ) as results,
        ):
            samples = _iter_counted_samples(results, mask_counts, advance)
            return _publish_dataset(project, write_dataset(directory, samples, summary, texture, embedder_path))


def _select_directory(project: Project, name: str | None, fingerprint: str) -> Path:
    """Return a dataset directory that does not exist, or whose dataset has `fingerprint`."""
    candidate_names = [name] if name else (f"v{version}" for version in count(1))
    for directory in map(project.get_dataset_directory, candidate_names):
        if not directory.exists() or FrozenDataset(directory).info.get("fingerprint") == fingerprint:
            return directory
    raise FacemillError(f"The dataset {name} exists with other content, and never changes. Choose another name.")


def _publish_dataset(project: Project, dataset: FrozenDataset) -> FrozenDataset:
    if project.cluster:
        project.cluster.catalog.check_locks()
        project.cluster.datasets.push(dataset.directory.name)
    return dataset


def _check_tests_collected(connection: Connection) -> None:
    pending_query = (
        select(Source.location)
        .join(Sighting)
        .where(Source.role == SourceRole.TEST, Sighting.status == FetchStatus.PENDING)
    )
    if location := connection.scalar(pending_query.limit(1)):
        raise FacemillError(
            f"The test source {location} is not collected yet, so its people cannot be kept out of training. "
            "Run `facemill collect` first."
        )


def _describe_models(connection: Connection, recipe: Recipe) -> list[ModelDescription]:
    """Return the models that were used to build the dataset, with their license terms."""
    detectors = {
        "yunet": ("YuNet (Wu, Peng and Yu)", model_registry.YUNET.license),
        "hog": ("dlib's HOG", "Boost licence"),
    }
    embedder = (recipe.model, "the operator's own")
    if recipe.model == "dlib":
        embedder = ("dlib's face descriptor (Davis King)", model_registry.DESCRIPTOR.license)
    for name, model in model_registry.EMBEDDERS.items():
        if model.sha256[:16] in recipe.model:
            embedder = (name, model.license)
    model_rows = [
        *(("Finding faces", *detectors[name]) for name in connection.scalars(select(Analysis.detector).distinct())),
        ("Aligning faces", "dlib's 5 landmarks (Davis King)", model_registry.LANDMARKS_5.license),
        ("Fitting masks", "dlib's 68 landmarks (Davis King)", model_registry.LANDMARKS_68.license),
        ("Recognising real masks", "Facemill's mask detector", "MIT; fitted on LFW and RMFRD"),
        ("Checking labels and copies", *embedder),
    ]
    if recipe.groups.estimate:
        model_rows.append(("Estimating groups", "SigLIP (Zhai et al.)", "Apache-2.0"))
    return [ModelDescription(use=use, model=model, terms=terms) for use, model, terms in model_rows]


def _describe_recipe(recipe: Recipe, texture_label: str | None) -> dict[str, Any]:
    """Return `recipe` as JSON values, with `texture_label` in place of the texture's local path."""
    values = asdict(replace(recipe, mask=replace(recipe.mask, texture=texture_label)))
    if recipe.freeze.source_splits:  # the default is omitted, so that existing fingerprints stay valid
        del values["freeze"]["source_splits"]
    return values | {"freeze": remove_unset_limits(values["freeze"])}


def _compute_fingerprint(connection: Connection, plan: DatasetPlan, recipe_values: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(recipe_values, sort_keys=True).encode())
    for batch in _iter_sample_fields(connection, plan):
        digest.update(json.dumps([[face_id, *fields.values()] for face_id, fields in batch]).encode())
    return digest.hexdigest()


def _iter_sample_fields(connection: Connection, plan: DatasetPlan) -> Iterator[list[tuple[int, SampleFields]]]:
    """Yield batches of `(face_id, fields)`. The order of the fields is part of the stored fingerprint."""
    columns = Tag.id, SOURCE_ROOT, Sighting.origin, Sighting.author, Sighting.license, Sighting.page, Source.kind
    query = select(*columns, Sighting.original_sha256, Sighting.item).select_from(Tag).join(Sighting).join(Source)
    tombstones = Tombstones.load(connection, NAME_KINDS)  # a remaining photo's path can contain an erased name
    for entries in split_batches(plan.entries[_ENTRY_FIELDS], _QUERY_BATCH_SIZE):
        credit_rows = connection.execute(query.where(Tag.id.in_(entries["tag_id"].tolist())))
        credit_by_tag = {row[0]: row for row in credit_rows}
        batch = []
        for tag_id, face_id, photo, person_id, is_holdout, label, subset, confidence, stage, rank in entries.tolist():
            _, location, origin, author, license_name, page, source_kind, original_sha256, item = credit_by_tag[tag_id]
            if original_sha256 and item:  # a crop is credited to its original
                origin = item
            group = plan.group_by_person.get(person_id)
            fields: SampleFields = {
                "name": plan.names.get(person_id),
                "group": group,
                "split": Split.HOLDOUT if is_holdout else Split.TRAIN,
                "weight": plan.group_reports[group].weight if group and not is_holdout else 1,
                "photo": photo.hex(),
                "label": label,
                "subset": subset,
                "confidence": confidence,
                "stage": stage,
                "rank": rank,
                "origin": tombstones.redact(make_relative_origin(origin, location), include_single_words=False),
                "author": author,
                "license": license_name,
                "page": page,
                "source": source_kind,
            }
            if original_sha256:
                fields["original_sha256"] = original_sha256
            batch.append((face_id, fields))
        yield batch


def _iter_face_batches(connection: Connection, plan: DatasetPlan) -> Iterator[list[tuple[StoredFace, SampleFields]]]:
    for field_batch in _iter_sample_fields(connection, plan):
        faces = load_stored_faces(connection, [face_id for face_id, _ in field_batch])
        for batch in iter_chunks(field_batch, _BATCH_SIZE):
            yield [(faces[face_id], fields) for face_id, fields in batch]


def _iter_counted_samples(
    batches: Iterator[tuple[list[Sample], Counter[str]]], mask_counts: Counter[str], advance: Callable[[int], None]
) -> Iterator[Sample]:
    """Yield the samples of `batches`, adding their counts to `mask_counts` and reporting progress to `advance`."""
    for samples, batch_counts in batches:
        mask_counts.update(batch_counts)
        advance(sum(sample.original is None for sample in samples))
        yield from samples
