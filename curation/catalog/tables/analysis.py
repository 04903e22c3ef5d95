"""The results of face detection, embedding and duplicate comparison."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from curation.arrays import Floats
from curation.catalog.tables.base import Base, Float32Array
from curation.enums import Reason


class Analysis(Base):
    """One row for each photo on which detection has run, whether or not it succeeded."""

    __tablename__ = "analysis"

    photo_id: Mapped[int] = mapped_column(ForeignKey("photo.id", ondelete="CASCADE"), primary_key=True)
    detector: Mapped[str]
    width: Mapped[int | None]
    height: Mapped[int | None]
    failure: Mapped[Reason | None]
    detail: Mapped[str | None]
    is_aligned: Mapped[bool] = mapped_column(server_default="0")
    """A source gave the photo as an aligned crop when it was analyzed."""


class FaceRow(Base):
    """A `curation.faces.face.Face` and its `Quality`, in pixels of the upright photo at full size."""

    __tablename__ = "face"
    __table_args__ = ({"sqlite_autoincrement": True},)  # the vector index requires ids not to be reused

    id: Mapped[int] = mapped_column(primary_key=True)
    photo_id: Mapped[int] = mapped_column(ForeignKey("photo.id", ondelete="CASCADE"), index=True)
    box: Mapped[Floats] = mapped_column(Float32Array)
    points: Mapped[Floats] = mapped_column(Float32Array)
    corners: Mapped[Floats] = mapped_column(Float32Array)
    score: Mapped[float]
    masked: Mapped[bool]
    size: Mapped[float]
    colour: Mapped[float]
    sharpness: Mapped[float]
    blur: Mapped[float | None]
    """None for a face of an earlier release, until `curate` has measured it."""
    exposure: Mapped[float]
    yaw: Mapped[float]
    pitch: Mapped[float]
    roll: Mapped[float]


class Embedding(Base):
    """A face's vector under one model."""

    __tablename__ = "embedding"

    face_id: Mapped[int] = mapped_column(ForeignKey("face.id", ondelete="CASCADE"), primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    vector: Mapped[Floats] = mapped_column(Float32Array)


class FacePair(Base):
    """Two faces that may be copies of one image. `face_id` is the larger id."""

    __tablename__ = "resemblance"

    face_id: Mapped[int] = mapped_column(ForeignKey("face.id", ondelete="CASCADE"), primary_key=True)
    other_id: Mapped[int] = mapped_column(ForeignKey("face.id", ondelete="CASCADE"), primary_key=True, index=True)
    likeness: Mapped[float | None] = mapped_column(index=True)
    """The similarity of their pixels. None until they have been compared."""
