"""The choices of earlier freezes that later freezes repeat, or that an erasure follows."""

from sqlalchemy import BigInteger, ForeignKey, String
from sqlalchemy.orm import Mapped, mapped_column

from curation.catalog.tables.base import Base


class PersonSplit(Base):
    """Whether a person is in the holdout or the training split."""

    __tablename__ = "person_split"

    person_id: Mapped[int] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), primary_key=True)
    settings_key: Mapped[str] = mapped_column(primary_key=True)
    """Identifies `freeze.seed` and `freeze.holdout`. Each pair of values has its own splits."""
    is_holdout: Mapped[bool]
    rank: Mapped[int] = mapped_column(BigInteger)
    """The person's position in random selections. It is stored so that a rename does not change it."""


class SampleCutoff(Base):
    """A person's part in the latest freeze with `balance = "sample"`."""

    __tablename__ = "sample_cutoff"

    person_id: Mapped[int] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), primary_key=True)
    settings_key: Mapped[str] = mapped_column(primary_key=True)
    """Identifies the settings that sampling depends on."""
    group: Mapped[str]
    face_count: Mapped[int]
    total_face_count: Mapped[int]
    """The sum of `face_count` over that freeze's rows, including rows that were deleted with their person."""
    max_rank: Mapped[int] = mapped_column(BigInteger)


class PooledPhoto(Base):
    """A person's photo that a freeze put in the unlabeled pool, where the dataset does not say whose it is.

    The row outlives the photo's source, so that erasing the person still reaches the sample.
    """

    __tablename__ = "pooled_photo"

    person_id: Mapped[int] = mapped_column(ForeignKey("person.id", ondelete="CASCADE"), primary_key=True)
    sha256: Mapped[str] = mapped_column(String(64), primary_key=True)
