"""Estimates a face's group with SigLIP (Zhai et al., 2023), by comparing it with descriptions in words."""

from functools import cache
from typing import Any

import numpy as np

from curation.arrays import Floats, Pixels
from curation.config.settings import GroupSettings
from curation.errors import FacemillError
from curation.faces import align
from curation.faces.face import Face
from curation.runtime import cpu
from curation.text import names

REPOSITORY = "google/siglip-base-patch16-224"
REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"

type GroupDescriptions = tuple[str, ...]
"""For each group, in the order of `groups.names`."""

_ALIGNMENT = align.ARCFACE.resize_to(224)
_DEFAULT_DESCRIPTIONS = {"caucasian": "White", "asian": "East Asian", "indian": "Indian", "african": "Black"}
_DEFAULT_DESCRIPTIONS |= {"white": "White", "black": "Black"}
_LOGIT_BIASES = {"White": 1.7, "East Asian": -0.4, "Indian": -0.15, "Black": -1.15}
"""How much SigLIP favours each of these words whatever the face, in logits. Measured on half of the UTKFace sample."""
_PROMPT_TEMPLATES = ("a photo of the face of a {} person.", "a photo of a {} man.", "a photo of a {} woman.")


def get_group_descriptions(settings: GroupSettings) -> GroupDescriptions:
    """Return each group's prompt words: from `settings.descriptions`, the built-in table, or else its name."""
    descriptions_by_key = _DEFAULT_DESCRIPTIONS | {
        names.to_name_key(group): description for group, description in settings.descriptions.items()
    }
    return tuple(descriptions_by_key.get(names.to_name_key(group)) or group for group in settings.names)


def predict_group_probabilities(descriptions: GroupDescriptions, faces: list[tuple[Pixels, Face]]) -> Floats:
    """Return (faces, groups) probabilities for `faces`, each with its image. Each row sums to 1."""
    import torch

    vision_model, text_embeddings = _load_model(descriptions)
    rgb = torch.from_numpy(np.stack([_ALIGNMENT.crop_face(*face) for face in faces])).permute(0, 3, 1, 2)
    with torch.inference_mode():
        pixel_values = (rgb / 127.5 - 1).to(vision_model.device, vision_model.dtype)
        image_embeddings = vision_model(pixel_values=pixel_values).pooler_output.float().cpu()
        biases = torch.tensor([_LOGIT_BIASES.get(description, 0) for description in descriptions])
        logits = torch.nn.functional.normalize(image_embeddings) @ text_embeddings.T - biases
        return np.asarray(logits.softmax(dim=1), np.float32)


@cache
def _load_model(descriptions: GroupDescriptions) -> tuple[Any, Any]:
    """Return the vision model, and each group's mean text embedding multiplied by the model's logit scale."""
    import torch

    try:
        import transformers
    except ImportError:
        raise FacemillError("To estimate groups, install Facemill with its `groups` extra.") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.SiglipModel.from_pretrained(REPOSITORY, revision=REVISION).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY, revision=REVISION)
    except OSError as error:
        raise FacemillError(
            f"{REPOSITORY} could not be downloaded from Hugging Face, to estimate groups: {error}"
        ) from error
    with torch.inference_mode():
        text_embeddings = []
        for description in descriptions:
            prompts = [prompt.format(description).lower() for prompt in _PROMPT_TEMPLATES]
            text_output = model.text_model(
                **tokenizer(prompts, padding="max_length", truncation=True, return_tensors="pt")
            )
            text_embeddings.append(torch.nn.functional.normalize(text_output.pooler_output).mean(dim=0))
        scaled_embeddings = torch.stack(text_embeddings) * model.logit_scale.exp()
    if torch.cuda.is_available():
        return model.vision_model.cuda(), scaled_embeddings
    return model.vision_model.to(torch.bfloat16 if cpu.has_bfloat16() else torch.float32), scaled_embeddings
