"""The steps that `benchmarks.audit` compares with. Run it with a Python that has cleanlab and imagededup.

Each step reads the dataset `WORK/dataset`, and writes its result to `WORK/STEP.json`. None uses the network.
"""

import argparse
import json
import multiprocessing
import os
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np

FOLD_COUNT = 5
ARCFACE_TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]], np.float32
)


@cache
def load_models(detector_path, embedder_path):
    import cv2
    import onnxruntime

    cv2.setNumThreads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    detector = cv2.FaceDetectorYN.create(detector_path, "", (320, 320), 0.6)
    return detector, onnxruntime.InferenceSession(embedder_path, options)


def embed_photo(detector_path, embedder_path, path):
    """Return the embedding of the most central face, or of the whole photo if it has none."""
    import cv2

    detector, session = load_models(detector_path, embedder_path)
    image = cv2.imread(str(path))
    detector.setInputSize(image.shape[1::-1])
    _, faces = detector.detect(image)
    if faces is None:
        crop = cv2.resize(image, (112, 112))
    else:
        offsets = faces[:, :2] + faces[:, 2:4] / 2 - np.array(image.shape[1::-1]) / 2
        points = faces[np.linalg.norm(offsets, axis=1).argmin(), 4:14].reshape(5, 2)
        matrix, _ = cv2.estimateAffinePartial2D(points, ARCFACE_TEMPLATE, ransacReprojThreshold=100)
        crop = cv2.warpAffine(image, matrix, (112, 112))
    blob = cv2.dnn.blobFromImage(crop, 1 / 127.5, mean=(127.5,) * 3, swapRB=True)
    return session.run(None, {session.get_inputs()[0].name: blob})[0][0]


def run_embedding(options):
    """Embed with OpenCV's YuNet and onnxruntime, on every core. Only its time is used."""
    paths = sorted((options.work / "dataset").glob("*/*/*"))
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        vectors = pool.map(partial(embed_photo, options.detector, options.embedder), paths, chunksize=32)
    np.save(options.work / "chain_vectors.npy", vectors)
    return {}


def run_imagededup(options):
    """Return the pairs that PHash finds at its default threshold."""
    from imagededup.methods import PHash

    worker_count = len(os.sched_getaffinity(0))
    duplicates = PHash(verbose=False).find_duplicates(
        options.work / "dataset", recursive=True, num_enc_workers=worker_count, num_dist_workers=worker_count
    )
    return {"pairs": [[path, other_path] for path, other_paths in duplicates.items() for other_path in other_paths]}


def load_embeddings(options):
    """Return Facemill's paths, labels and embeddings, and the rows of the labels that can be cross-validated."""
    with np.load(options.work / "embeddings.npz") as arrays:
        paths, vectors = arrays["paths"], arrays["vectors"]
    labels = np.array([path.split("/")[1] for path in paths])
    label_counts = Counter(labels)
    return paths, labels, vectors, np.flatnonzero([label_counts[label] >= FOLD_COUNT for label in labels])


def find_label_issues(paths, labels, **inputs):
    """Return Datalab's predicted label for each path with a label issue."""
    from cleanlab import Datalab

    lab = Datalab({"label": labels.tolist()}, label_name="label", verbosity=0)
    lab.find_issues(**inputs, issue_types={"label": {}})
    issues = lab.get_issues("label")
    return {paths[row]: issues.predicted_label[row] for row in np.flatnonzero(issues.is_label_issue)}


def run_cleanlab(options):
    """Follow Datalab's tutorials: cross-validated logistic regression for labels, and features for near duplicates."""
    import cleanlab.filter
    from cleanlab import Datalab
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    paths, labels, vectors, rows = load_embeddings(options)
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=400))
    probabilities = cross_val_predict(classifier, vectors[rows], labels[rows], cv=FOLD_COUNT, method="predict_proba")
    class_ids = np.unique(labels[rows], return_inverse=True)[1]
    is_misclassified = cleanlab.filter.find_label_issues(class_ids, probabilities, filter_by="predicted_neq_given")
    lab = Datalab({"path": paths.tolist()}, verbosity=0)
    lab.find_issues(features=vectors, issue_types={"near_duplicate": {}})
    duplicate_sets = lab.get_issues("near_duplicate").near_duplicate_sets
    return {
        "predicted_labels": find_label_issues(paths[rows], labels[rows], pred_probs=probabilities),
        "misclassified_paths": paths[rows][is_misclassified].tolist(),
        "pairs": [[paths[row], paths[other]] for row, others in enumerate(duplicate_sets) for other in others],
    }


def run_cleanlab_knn(options):
    """Give Datalab the features alone, from which it fits nearest neighbors."""
    paths, labels, vectors, rows = load_embeddings(options)
    return {"predicted_labels": find_label_issues(paths[rows], labels[rows], features=vectors[rows])}


STEPS = {
    "embedding": run_embedding,
    "imagededup": run_imagededup,
    "cleanlab": run_cleanlab,
    "cleanlab_knn": run_cleanlab_knn,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("work", type=Path)
    parser.add_argument("detector")
    parser.add_argument("embedder")
    options = parser.parse_args()
    (options.work / f"{options.step}.json").write_text(json.dumps(STEPS[options.step](options)))


if __name__ == "__main__":
    main()
