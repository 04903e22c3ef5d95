"""A detected face whose photo is in the store."""

from dataclasses import dataclass

from curation.arrays import Pixels
from curation.faces.face import Face
from curation.files import images
from curation.store.base import PhotoStore


@dataclass(frozen=True, slots=True)
class StoredFace:
    """A face in the coordinates of its photo at full size."""

    id: int
    sha256: str
    face: Face

    def decode_image(self, store: PhotoStore, face_width: float) -> images.DecodedImage:
        """Decode the photo at the lowest available resolution at which the face is `face_width` pixels wide or more.

        Raises PhotoMissingError.
        """

        def get_min_side(full_side: int) -> int:
            return int(full_side * face_width / self.face.size) + 1

        return images.decode_image(store.get(self.sha256), get_min_side=get_min_side)

    def load_pixels(self, store: PhotoStore, face_width: float) -> tuple[Pixels, Face]:
        """Return the pixels of `decode_image`, and the face in their coordinates."""
        image = self.decode_image(store, face_width)
        return image.pixels, self.face.scale_and_shift(image.scale)
