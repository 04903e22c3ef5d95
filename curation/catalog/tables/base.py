"""The declarative base class, and the column types that the tables share."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, Dialect, Enum, LargeBinary, MetaData, TypeDecorator
from sqlalchemy.orm import DeclarativeBase

from curation.arrays import Floats


def get_utc_now() -> datetime:
    """Return the current UTC time as a naive datetime, which is how the catalog stores times."""
    return datetime.now(UTC).replace(tzinfo=None)


class Float32Array(TypeDecorator[Floats]):
    """Stores an array as little-endian float32 bytes. It is read back one-dimensional."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Floats | None, dialect: Dialect) -> bytes | None:
        import numpy as np

        return None if value is None else np.asarray(value, "<f4").tobytes()

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Floats | None:
        import numpy as np

        return None if value is None else np.frombuffer(value, "<f4")


def _list_enum_values(enum_class: type[StrEnum]) -> list[str]:
    return [member.value for member in enum_class]


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        # Plain text, so that a new value needs no migration
        StrEnum: Enum(StrEnum, native_enum=False, length=32, values_callable=_list_enum_values),
        dict[str, Any]: JSON,
        list[str]: JSON,
        list[int]: JSON,
    }
