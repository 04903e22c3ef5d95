"""Renders the thumbnails of an audit's report, as data URLs."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select

from curation.audit.records import AuditFindings, is_retained
from curation.catalog.faces import load_stored_faces
from curation.catalog.tables.collection import Photo
from curation.errors import Unusable
from curation.faces.thumbnails import crop_square, encode_thumbnail
from curation.files import images
from curation.project import ProjectStorage
from curation.store.base import PhotoMissingError
from curation.verdicts.records import TaggedPhoto

_FACE_SIZE = 112
_PHOTO_SIZE = 144
_JPEG_QUALITY = 75


@dataclass(frozen=True)
class Thumbnail:
    data_url: str | None
    """None if the photo cannot be read."""
    path: str
    label: str | None
    split: str | None
    earlier_split: str | None
    """Another split in which the same path is listed."""
    is_retained: bool


class ThumbnailRenderer:
    def __init__(self, project: ProjectStorage, findings: AuditFindings) -> None:
        self._project = project
        self._annotations = findings.annotations
        self._earlier_splits = findings.leaks.earlier_splits
        self._photos_by_tag = {photo.tag_id: photo for photo in findings.photos}

    def render_thumbnails(self, tag_ids: Sequence[int], full_photo: bool = False) -> list[Thumbnail]:
        """Return a thumbnail of each tag's face, or of its photo if it has no face or `full_photo` is set."""
        thumbnails = []
        for tag_id in tag_ids:
            annotation = self._annotations[tag_id]
            photo = self._photos_by_tag.get(tag_id)
            try:
                jpeg = self._encode_photo(photo, full_photo) if photo else None
            except (PhotoMissingError, Unusable):
                jpeg = None
            data_url = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" if jpeg else None
            thumbnail = Thumbnail(
                data_url=data_url,
                path=annotation.path,
                label=annotation.label,
                split=annotation.split,
                earlier_split=self._earlier_splits.get(tag_id),
                is_retained=photo is not None and is_retained(*photo.verdict),
            )
            thumbnails.append(thumbnail)
        return thumbnails

    def _encode_photo(self, photo: TaggedPhoto, full_photo: bool) -> bytes:
        store = self._project.store
        with self._project.catalog.read() as connection:
            if photo.face and not full_photo:
                stored_face = load_stored_faces(connection, [photo.face.id])[photo.face.id]
                pixels = crop_square(*stored_face.load_pixels(store, _FACE_SIZE))
                return encode_thumbnail(pixels, _FACE_SIZE, _JPEG_QUALITY)
            digest = connection.execute(select(Photo.sha256).where(Photo.id == photo.photo_id)).scalar_one()
        image = images.decode_image(store.get(digest), lambda _: _PHOTO_SIZE)
        return encode_thumbnail(image.pixels, _PHOTO_SIZE, _JPEG_QUALITY)
