"""`explain`: the history of a photo, a person, a dataset or a run, as a JSON record."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Executable, func, select
from sqlalchemy.orm import aliased

from curation.catalog.annotations import SOURCE_ROOT
from curation.catalog.funnel import QUALITY_COLUMNS, REASON_COLUMN, STATE_COLUMN, select_tags
from curation.catalog.tables.analysis import FaceRow
from curation.catalog.tables.collection import Person, Photo, Sighting, Source, Tag
from curation.catalog.tables.people import PersonDecision
from curation.catalog.tables.provenance import Export, SubjectKind
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.datasets.exports.records import list_exports
from curation.datasets.format import FrozenDataset, ManifestRow, Subset
from curation.datasets.origins import make_relative_origin
from curation.datasets.quality_filters import build_exclusion_reason_column, get_quality_limits
from curation.erasure.subjects import ErasureSubject, parse_subject
from curation.errors import FacemillError
from curation.files import run_records
from curation.project import Project
from curation.text import names

type JsonRecord = dict[str, Any]
"""Free-form JSON, whose keys depend on the kind of subject."""


_MAX_PHOTOS = 1000
_DATASET_INFO_KEYS = (
    "created",
    "samples",
    "people",
    "subsets",
    "holdout",
    "masks",
    "left_out",
    "funnel",
    "audit",
    "models",
    "settings",
)


def explain_subject(project: Project, text: str, kind: str | None = None) -> JsonRecord:
    """Return the history of `text`: the name of a person, dataset or run, or a photo's id, URL, path or hash.

    `kind` is "person", "dataset", "run" or "photo". It is required only if `text` is ambiguous.
    """
    records_by_kind = {}
    with project.catalog.read() as connection:
        for candidate_kind in [kind] if kind else _EXPLAINERS:
            if record := _EXPLAINERS[candidate_kind](project, connection, text):
                records_by_kind[candidate_kind] = record
    if not records_by_kind:
        raise FacemillError(
            f"No {kind or 'photo, person, dataset or run'} in this project is {text!r}. `facemill list` has the photos."
        )
    if len(records_by_kind) > 1:
        raise FacemillError(f"{text!r} could be a {' or a '.join(records_by_kind)}. Choose with --as.")
    subject_kind, record = records_by_kind.popitem()
    return {"kind": subject_kind, **_to_json_value(record)}


def format_explanation(record: JsonRecord, indent: str = "") -> Iterator[str]:
    """Yield `record` as indented lines of text, omitting empty values."""
    for key, value in record.items():
        title = f"{indent}{key.replace('_', ' ')}:"
        if value in (None, [], {}):
            continue
        if isinstance(value, dict):
            yield title
            yield from format_explanation(value, indent + "  ")
        elif isinstance(value, list) and isinstance(value[0], dict):
            yield title
            for item in value:
                first_line, *other_lines = format_explanation(item, indent + "    ")
                yield from (f"{indent}  - {first_line.lstrip()}", *other_lines)
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list) else value
            yield names.escape_for_terminal(f"{title} {text}")


def _explain_person(project: Project, connection: Connection, text: str) -> JsonRecord | None:
    subject = parse_subject(connection, text, SubjectKind.PERSON)
    if not subject or not subject.person_ids:
        return _explain_erased(subject)
    person_ids = subject.person_ids
    name_columns = Person.name, Person.aliases, Person.declared_group, Person.nationality, Person.wikidata
    name_query = select(*name_columns).where(Person.id.in_(person_ids)).order_by(Person.id)
    is_person_tag = func.coalesce(Verdict.person_id, Tag.person_id).in_(person_ids)
    photo_count = func.count().label("photos")
    source_query = select_tags(Source.location, Source.role, photo_count).join(Source).where(is_person_tag)
    verdict_query = (
        select_tags(STATE_COLUMN, REASON_COLUMN, photo_count)
        .where(is_person_tag)
        .group_by(STATE_COLUMN, REASON_COLUMN)
        .order_by(func.count().desc(), STATE_COLUMN, REASON_COLUMN)
    )
    is_person_decision = Decision.person_id.in_(person_ids) | Decision.to_person_id.in_(person_ids)
    is_person_row = _create_person_matcher(connection, person_ids, is_person_tag)
    return {
        "names": _fetch_records(connection, name_query),
        "sources": _fetch_records(connection, source_query.group_by(Source.id).order_by(Source.id)),
        "verdicts": _fetch_records(connection, verdict_query),
        "decisions": _read_decisions(connection, is_person_decision),
        "rulings": _read_person_decisions(connection, person_ids),
        "datasets": list(_iter_containing_datasets(project, connection, is_person_row)),
    }


def _create_person_matcher(
    connection: Connection, person_ids: Collection[int], is_person_tag: ColumnElement[bool]
) -> Callable[[ManifestRow], bool]:
    """Return a predicate for the person's manifest rows. It matches by photo where the name is absent or shared."""
    name_keys = set(connection.scalars(select(Person.key).where(Person.id.in_(person_ids))))
    namesake_id = connection.scalar(select(Person.id).where(Person.key.in_(name_keys), Person.id.not_in(person_ids)))
    hash_query = select_tags(Photo.sha256).join(Photo, Photo.id == Sighting.photo_id).where(is_person_tag)
    hashes = set(connection.scalars(hash_query))

    def is_person_row(row: ManifestRow) -> bool:
        if row["name"] is None:
            return row["photo"] in hashes
        return names.to_name_key(row["name"]) in name_keys and (not namesake_id or row["photo"] in hashes)

    return is_person_row


def _read_person_decisions(connection: Connection, person_ids: Collection[int]) -> list[JsonRecord]:
    other_person = aliased(Person)
    query = (
        select(PersonDecision.id, PersonDecision.at, PersonDecision.reviewer, PersonDecision.ruling)
        .add_columns(PersonDecision.value, Person.name.label("person"), other_person.name.label("other"))
        .join(Person, Person.id == PersonDecision.person_id)
        .outerjoin(other_person, other_person.id == PersonDecision.other_id)
        .where(Person.id.in_(person_ids) | other_person.id.in_(person_ids))
    )
    return _fetch_records(connection, query.order_by(PersonDecision.id))


def _explain_photo(project: Project, connection: Connection, text: str) -> JsonRecord | None:
    if (subject := parse_subject(connection, text, SubjectKind.PHOTO)) is None:
        return None
    if len(subject.sighting_ids) > _MAX_PHOTOS:
        raise FacemillError(f"{text} has {len(subject.sighting_ids):,} photos. Name one: `facemill list` has them.")
    is_requested = Sighting.id.in_(subject.sighting_ids)
    hashes = {*subject.hashes, *connection.scalars(select(Photo.sha256).join(Sighting).where(is_requested))}
    condition = is_requested | Sighting.photo_id.in_(select(Photo.id).where(Photo.sha256.in_(hashes)))
    credit_columns = Sighting.author, Sighting.license, Sighting.page, Sighting.caption, Sighting.fetched_at
    verdict_columns = Verdict.auto_state.label("automatic_state"), Verdict.auto_reason.label("automatic_reason")
    query = (
        select_tags(Tag.id, Sighting.origin, Source.location.label("source"), Source.role)
        .add_columns(*credit_columns, Tag.text.label("tag"))
        .add_columns(Person.name.label("person"), STATE_COLUMN, REASON_COLUMN, Sighting.detail, *verdict_columns)
        .add_columns(Verdict.score.label("confidence"), Verdict.match.label("score"), Verdict.model)
        .add_columns(Verdict.other_tag_id.label("other_photo"), FaceRow.masked, *QUALITY_COLUMNS)
        .join(Source)
        .outerjoin(FaceRow, FaceRow.id == Verdict.face_id)
        .outerjoin(Person, Person.id == func.coalesce(Verdict.person_id, Tag.person_id))
    )
    tags = _fetch_records(connection, query.where(condition).order_by(Tag.id))
    # Without a hash only the origin is left. A relative one can recur in another source, so the name must match too.
    expired_tags = [tag for tag in tags if tag["fetched_at"] and not hashes]
    origins = {tag["origin"] for tag in expired_tags}
    roots = dict(connection.execute(select(Source.location, SOURCE_ROOT)).all())
    relative_origins = {
        (make_relative_origin(tag["origin"], roots[tag["source"]]), tag["person"]) for tag in expired_tags
    }

    def is_same_photo(row: ManifestRow) -> bool:
        return row["photo"] in hashes or row["origin"] in origins or (row["origin"], row["name"]) in relative_origins

    dataset_records = list(_iter_containing_datasets(project, connection, is_same_photo))
    if not tags and not dataset_records:
        return _explain_erased(subject)
    return {
        "sha256": sorted(hashes),
        "tags": [tag | {"why": tag["reason"] and tag["reason"].explanation} for tag in tags],
        "decisions": _read_decisions(connection, Decision.sha256.in_(hashes)),
        "datasets": dataset_records,
        "filtered_from": list(_iter_quality_exclusions(project, connection, condition)),
    }


def _iter_quality_exclusions(
    project: Project, connection: Connection, condition: ColumnElement[bool]
) -> Iterator[JsonRecord]:
    """Yield a record for each dataset whose quality filters exclude the face of a tag that satisfies `condition`."""
    for dataset in map(FrozenDataset, project.list_dataset_directories()):
        if limits := get_quality_limits(dataset.info.get("settings", {}).get("freeze", {})):
            query = select_tags(Tag.id, build_exclusion_reason_column(limits))
            query = query.join(FaceRow, FaceRow.id == Verdict.face_id).where(condition).order_by(Tag.id)
            for tag_id, reason in connection.execute(query):
                if reason:
                    yield {"dataset": dataset.directory.name, "id": tag_id, "why": f"It leaves out faces {reason}."}


def _explain_dataset(project: Project, connection: Connection, text: str) -> JsonRecord | None:
    directory = next((path for path in project.list_dataset_directories() if path.name == text), None)
    if directory is None:
        return None
    dataset = FrozenDataset(directory)
    source_counts = Counter[str]()
    license_counts = Counter[str]()
    for row in dataset.iter_rows(("source", "license")):
        source_counts[row["source"] or "unknown"] += 1
        license_counts[row["license"] or "unknown"] += 1
    return {
        "name": text,
        "hash": dataset.hash,
        "retired_hashes": dataset.hashes[:-1],
        **{key: dataset.info.get(key) for key in _DATASET_INFO_KEYS},
        "samples_by_source": dict(source_counts.most_common()),
        "samples_by_license": dict(license_counts.most_common()),
        **_list_dataset_uses(project, connection, dataset.hashes),
    }


def _explain_run(project: Project, _: Connection, text: str) -> JsonRecord | None:
    records_by_directory = run_records.read_records(project.runs_directory)
    if project.runs_directory / text not in records_by_directory:
        return None
    run_record = records_by_directory[project.runs_directory / text]
    record = run_record.to_json() if run_record else {}
    dataset_records = [
        {"name": dataset.directory.name, "hash": dataset.hash, "people": dataset.info.get("people")}
        for dataset in map(FrozenDataset, project.list_dataset_directories())
        if record.get("dataset_hash") in dataset.hashes
    ]
    init_source = record.get("settings", {}).get("init")
    fields = {key: value for key, value in record.items() if key != "settings"}
    return {"name": text, **fields, "started_from": init_source, "dataset_now": dataset_records}


def _explain_erased(subject: ErasureSubject | None) -> JsonRecord | None:
    return {"erased": True} if subject and subject.is_known and not subject.sighting_ids else None


def _read_decisions(connection: Connection, condition: ColumnElement[bool]) -> list[JsonRecord]:
    target_person = aliased(Person)
    columns = Decision.at, Decision.reviewer, Decision.action, Person.name.label("tag"), target_person.name.label("to")
    query = select(*columns, Decision.sha256).select_from(Decision).outerjoin(Person, Person.id == Decision.person_id)
    query = query.outerjoin(target_person, target_person.id == Decision.to_person_id)
    return _fetch_records(connection, query.where(condition).order_by(Decision.id))


def _iter_containing_datasets(
    project: Project, connection: Connection, predicate: Callable[[ManifestRow], bool]
) -> Iterator[JsonRecord]:
    """Yield a record for each dataset with a row that satisfies `predicate`, with the dataset's runs and exports."""
    for dataset in map(FrozenDataset, project.list_dataset_directories()):
        rows = filter(predicate, dataset.iter_rows(("name", "photo", "origin", "split", "subset")))
        if sample_counts := Counter((row["split"], row["subset"]) for row in rows):
            uses = _list_dataset_uses(project, connection, dataset.hashes)
            yield {
                "name": dataset.directory.name,
                "samples": {f"{split} {subset}": count for (split, subset), count in sample_counts.most_common()},
                "runs": uses["runs"],
                "exports": uses["exports"] if any(subset != Subset.DOUBTFUL for _, subset in sample_counts) else [],
            }


def _list_dataset_uses(project: Project, connection: Connection, hashes: Collection[str]) -> JsonRecord:
    exports = [
        {
            "path": str(export.directory),
            "format": export.format,
            "at": export.at,
            "recipient": export.recipient,
            "erased_at": export.erased_at,
        }
        for export in list_exports(project, connection, Export.dataset_hash.in_(hashes))
    ]
    runs = run_records.find_runs_trained_on(project.runs_directory, hashes)
    return {
        "runs": [{"name": run.name, "method": run.method, "erased": run.erased} for run in runs],
        "exports": exports,
    }


def _fetch_records(connection: Connection, query: Executable) -> list[JsonRecord]:
    return [dict(row) for row in connection.execute(query).mappings()]


def _to_json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_to_json_value(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds") + "Z"
    return round(value, 4) if isinstance(value, float) else value


_EXPLAINERS: dict[str, Callable[[Project, Connection, str], JsonRecord | None]] = {
    "person": _explain_person,
    "dataset": _explain_dataset,
    "run": _explain_run,
    "photo": _explain_photo,
}
