"""The face detection rate on each photo set, and the count of dog faces that get a confident score."""

from benchmarks.projects import parse_faces_directory
from curation.faces import pipeline
from curation.faces.face import CONFIDENT_SCORE
from curation.runtime import worker_process
from curation.runtime.process_pool import map_in_processes


def detect_faces(paths):
    return [pipeline.find_faces(path.read_bytes())[1] for path in paths]


def main():
    faces_directory = parse_faces_directory(__doc__)
    for pattern in ("lfw/*/*/*.jpg", "mfr2/images/*/*.png", "cfp/Data/Images/*/profile/*.jpg", "rof/*/masked_*"):
        paths = sorted(faces_directory.glob(pattern))
        batches = map_in_processes(detect_faces, [paths[start::50] for start in range(50)], worker_process.count_cpus())
        detected_count = sum(bool(detections) for batch in batches for detections in batch)
        print(f"{pattern}: a face in {detected_count:,} of {len(paths):,} ({detected_count / len(paths):.2%})")
    [dog_detections] = detect_faces([faces_directory / "groups/dogs.jpg"])
    confident_count = sum(face.score >= CONFIDENT_SCORE for face in dog_detections)
    print(f"dogs.jpg: {confident_count} of {len(dog_detections)} detections pass for human")


if __name__ == "__main__":
    main()
