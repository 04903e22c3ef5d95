"""Writes the self-test's sample faces and their landmarks into `curation/faces/embedding`."""

import json

import cv2
import numpy as np

from app.demo.orl_faces import list_orl_faces
from curation.faces import pipeline
from curation.faces.embedding import sample_faces


def main():
    photo_count = sample_faces.PHOTOS_PER_PERSON
    people = [paths for paths in list_orl_faces().values() if len(paths) >= 5][: sample_faces.PERSON_COUNT]
    photos = []
    landmarks = []
    for paths in people:
        for index in np.linspace(0, len(paths) - 1, photo_count).round().astype(int):
            image, faces = pipeline.find_faces(paths[index].read_bytes())
            face = pipeline.select_main_face(faces, image.pixels)
            photos.append(image.pixels[:, :, 0])
            landmarks.append(
                {name: getattr(face, name).astype(float).round(1).tolist() for name in ("points", "corners")}
            )
    cv2.imwrite(str(sample_faces.PHOTOS_PATH), np.concatenate(photos), [cv2.IMWRITE_JPEG_QUALITY, 85])
    sample_faces.LANDMARKS_PATH.write_text(json.dumps(landmarks, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
