"""Renders a run's model card as Markdown."""

import json

from curation.files.run_records import InitKind, get_init_kind
from trainer.evaluation.holdout import HoldoutResult
from trainer.methods.base import TrainingMethod
from trainer.runs import Run, RunResult, format_caveats


def render_model_card(run: Run, method: TrainingMethod, result: RunResult) -> str:
    """Return the card's text. It omits the `machine` settings and `init`, which is a local path."""
    settings = method.settings
    network = method.network
    face_count = len(method.training_set)
    person_count = len(method.training_set.person_labels)
    accuracy_text = "\n\n".join([_format_accuracy(result), *format_caveats(run, result)])
    input_size = network.alignment.size
    return f"""\
# {run.name}

A face embedding model: `{settings.backbone}`, trained from {_describe_initialization(run, method)} with \
`{run.method}` ({run.preset} preset) for {run.total:,} steps, seed {settings.seed}.

It saw {face_count:,} faces, the labelled ones of {person_count:,} people, from the dataset \
`{run.dataset}` with the hash `{run.dataset_hash}`. The terms of those photos apply to it.

## Use

`model.onnx` takes (n, 3, {input_size}, {input_size}) RGB as (value - 127.5) / 127.5, in the \
`{network.alignment.name}` alignment that its metadata gives, and returns (n, {network.embedding_dim}) unit vectors. \
`facemill embed` and `facemill match` do all of that for ordinary photos.

## Threshold and accuracy

{accuracy_text}

## Limits

The figures hold for photos like the dataset's. Error rates differ between groups of people and rise under masks, so \
measure them on your own photos. The threshold is for comparing two faces: searching among many gives far more false \
matches. A match is no proof of identity.

## Settings

```json
{json.dumps({name: value for name, value in run.settings.items() if name not in ("machine", "init")}, indent=2)}
```
"""


def _describe_initialization(run: Run, method: TrainingMethod) -> str:
    source = method.network.source_description
    init = run.settings["init"]
    if init and get_init_kind(init) == InitKind.PYTORCH:
        return "an arcface_torch model, whose terms apply,"
    if init and get_init_kind(init) == InitKind.RUN:
        return f"another run's weights, which derive from {source}," if source else "another run's weights"
    return source or ("its pre-trained weights" if method.settings.pretrained else "random weights")


def _format_accuracy(result: RunResult) -> str:
    if result["threshold"] is None:
        return "The dataset has too few people with two photos to measure the model or to set a threshold."
    threshold_sentence = f"Two faces match when their cosine is at least **{result['threshold']:.4f}**."
    if result["holdout"] is None:
        return (
            f"{threshold_sentence} Too few people were held out, so this comes from the training people, and may be "
            "too strict."
        )
    holdout = HoldoutResult.from_dict(result["holdout"])
    paragraphs = [
        f"{threshold_sentence} That is the most accurate threshold on the held-out people, where it accepts "
        f"{holdout.false_matches:.1%} of different-person pairs and rejects {holdout.false_rejections:.1%} of "
        "same-person pairs. The accuracy below is cross-validated, so it can be lower than those rates imply.",
        str(holdout),
    ]
    if result["relation"]:
        relation_holdout = HoldoutResult.from_dict(result["relation"])
        paragraphs.append(
            "`relation.onnx` scores two rows of `model.onnx`'s second output, `features`, from 0 to 1. Its threshold "
            f"is {relation_holdout.threshold:.4f}, and its accuracy {relation_holdout.accuracy:.2%}."
        )
    return "\n\n".join(paragraphs)
