"""Orphans: files in the photo store that have no row in the catalog.

An orphan may be the only copy of a photo, so it is added to the source `recovered` instead of being deleted. There it
is untagged and enters no dataset, and erasure searches it by face.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched

from sqlalchemy import Connection, Select, delete, exists, func, insert, select
from sqlalchemy.orm import aliased

from curation.catalog.tables.base import get_utc_now
from curation.catalog.tables.collection import FetchStatus, Photo, Sighting, Source, Tag
from curation.catalog.tables.provenance import DroppedPhoto
from curation.catalog.tombstones import PHOTO, Tombstones
from curation.enums import SourceRole
from curation.errors import Unusable
from curation.maintenance.generation import increment_generation, is_catalog_stale, read_store_generation
from curation.project import Project
from curation.runtime.progress import print_notice
from curation.store.base import PhotoMissingError
from curation.text import plurals

RECOVERED_LOCATION = "recovered"
_BATCH_SIZE = 2000


def find_orphans(project: Project) -> set[str]:
    """Return the digests of the store's files that have no `Photo` row."""
    with project.catalog.read() as connection:
        return find_unknown_digests(connection, project.store.iter_digests())


def find_unknown_digests(connection: Connection, digests: Iterator[str]) -> set[str]:
    """Return those of `digests` that have no `Photo` row."""
    unknown_digests = set[str]()
    for batch in batched(digests, _BATCH_SIZE):  # noqa: B911, RUF100
        known_digests = connection.scalars(select(Photo.sha256).where(Photo.sha256.in_(batch)))
        unknown_digests |= set(batch).difference(known_digests)
    return unknown_digests


def needs_reconciliation(project: Project) -> bool:
    """Whether the catalog is stale, or the store has no generation that shows otherwise."""
    return read_store_generation(project) is None or is_catalog_stale(project)


def reconcile_store(project: Project) -> None:
    """Recover the orphans of a catalog that may be stale. The caller must hold the `collect` lock.

    Afterwards, an orphan can come only from an interrupted operation that this catalog has a record of.
    """
    if needs_reconciliation(project):
        recover_orphans(project)


def recover_orphans(project: Project) -> int:
    """Add orphans to the source `recovered`, and return how many files were deleted as erased or as not photos.

    The caller must hold the `collect` lock.
    """
    if is_catalog_stale(project):
        print_notice("The catalog is older than the photo store. If a newer catalog or backup exists, restore it.")
        # Restart the retention period: a decision that the stale catalog lacks may have kept these photos.
        with project.catalog.write() as connection:
            connection.execute(delete(DroppedPhoto))
    with project.catalog.read() as connection:
        tombstones = Tombstones.load(connection, [PHOTO])
    orphans = sorted(find_orphans(project))
    recovered_count = 0
    for batch in batched(orphans, _BATCH_SIZE):  # noqa: B911, RUF100
        sizes = {}
        for digest in batch:
            if not tombstones.contains(PHOTO, digest) and (size := _read_photo_size(project, digest)):
                sizes[digest] = size
            else:
                project.store.delete(digest)
        if sizes:
            with project.catalog.write() as connection:
                _insert_recovered_photos(connection, sizes)
        recovered_count += len(sizes)
    _try_increment_generation(project)
    if recovered_count:
        print_notice(describe_recovered_photos(recovered_count))
    return len(orphans) - recovered_count


@contextmanager
def track_store_writes(project: Project) -> Iterator[None]:
    """Wrap a collection, so that any earlier copy of the catalog is stale. The caller must hold the `collect` lock."""
    if needs_reconciliation(project):
        recover_orphans(project)
    else:
        _try_increment_generation(project)
    yield
    with project.catalog.write() as connection:
        prune_recovered_source(connection)
    increment_generation(project)


def prune_recovered_source(connection: Connection) -> None:
    """Drop the recovered sightings whose photo is lost or has another sighting, and the source once it is empty."""
    source_id = connection.scalar(_select_recovered_source())
    if source_id is None:
        return
    other = aliased(Sighting)
    has_other_sighting = exists().where(other.photo_id == Sighting.photo_id, other.id != Sighting.id)
    is_redundant = Sighting.photo_id.is_(None) | has_other_sighting
    connection.execute(delete(Sighting).where(Sighting.source_id == source_id, is_redundant))
    connection.execute(delete(Source).where(Source.id == source_id, ~exists().where(Sighting.source_id == source_id)))


def select_recovered_photo_ids() -> Select[int | None]:
    is_recovered = Sighting.source_id.in_(_select_recovered_source())
    return select(Sighting.photo_id).where(is_recovered, Sighting.photo_id.is_not(None))


def count_recovered_photos(connection: Connection) -> int:
    return connection.scalar(select(func.count()).select_from(select_recovered_photo_ids().subquery())) or 0


def describe_recovered_photos(photo_count: int) -> str:
    return (
        f"The source `{RECOVERED_LOCATION}` holds {plurals.format_photo_count(photo_count)} from the store that the "
        "catalog did not list. They have no tags, so `forget` finds them only by face or hash. Collect their sources "
        f"again, or delete them with `facemill sources remove {RECOVERED_LOCATION}`."
    )


def _try_increment_generation(project: Project) -> None:
    """Ignore write errors, so that a full store blocks no erasure or backup. A catalog that is ahead is not stale."""
    with suppress(OSError):
        increment_generation(project)


def _select_recovered_source() -> Select[int]:
    return select(Source.id).where(Source.location == RECOVERED_LOCATION)


def _read_photo_size(project: Project, digest: str) -> int | None:
    """Return the size in bytes, or None if the file does not match `digest` or is not an image."""
    from curation.files import images  # Pillow is slow to import, and `collect` imports this module

    try:
        data = project.store.get(digest)
        images.open_image(data)
    except (PhotoMissingError, Unusable):
        return None
    return len(data)


def _insert_recovered_photos(connection: Connection, sizes: dict[str, int]) -> None:
    """Insert a photo, a sighting and an unlabeled tag for each digest in `sizes`, which maps digests to byte counts."""
    source_id = connection.scalar(_select_recovered_source())
    if source_id is None:
        source = insert(Source).values(kind="folder", location=RECOVERED_LOCATION, role=SourceRole.WEB, paused=True)
        source_id = connection.scalar(source.returning(Source.id))
    photo_rows = [{"sha256": digest, "bytes": size} for digest, size in sizes.items()]
    photos = connection.execute(insert(Photo).returning(Photo.id, Photo.sha256), photo_rows).all()
    sighting_rows = [{"photo_id": photo_id, "origin": f"{RECOVERED_LOCATION}/{digest}"} for photo_id, digest in photos]
    sighting = insert(Sighting).values(source_id=source_id, status=FetchStatus.STORED, fetched_at=get_utc_now())
    sighting_ids: Sequence[int] = connection.scalars(sighting.returning(Sighting.id), sighting_rows).all()
    connection.execute(insert(Tag), [{"sighting_id": sighting_id} for sighting_id in sighting_ids])
