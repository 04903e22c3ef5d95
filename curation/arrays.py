"""Array type aliases, a lazy row view and the array slicer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    type Pixels = NDArray[np.uint8]
    """An RGB image, (height, width, 3), or a batch of such images."""

    type Floats = NDArray[np.float32]
    type Ints = NDArray[np.int64]
    type Bools = NDArray[np.bool_]
else:  # the catalog's tables use these aliases, and most commands import the tables but do not need NumPy
    Pixels = Floats = Ints = Bools = Any


@dataclass(frozen=True)
class RowView:
    """A lazy `matrix[rows]`: indexing it copies only the requested rows."""

    matrix: Floats
    rows: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: "Ints | slice") -> Floats:
        return self.matrix[self.rows[rows]]


type VectorRows = Floats | RowView


def split_batches[Array: "NDArray[Any]"](array: Array, batch_size: int) -> list[Array]:
    """Split `array` along its first axis into views of `batch_size` rows. The last may be shorter."""
    return [cast("Array", array[start : start + batch_size]) for start in range(0, len(array), batch_size)]
