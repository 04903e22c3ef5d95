"""Recognizes the names that datasets give their splits."""

import re
from functools import lru_cache

from curation.enums import SplitKind

_KINDS_BY_WORD = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), SplitKind.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "holdout", "heldout"), SplitKind.VALIDATION),
    **dict.fromkeys(("test", "testing", "tests", "eval", "evaluation", "gallery", "probe", "query"), SplitKind.TEST),
    **dict.fromkeys(("unlabeled", "unlabelled"), SplitKind.UNLABELED),
}
_NOUN_PATTERN = r"(?:data)?sets?|data|images?|imgs?|faces?|photos?|pics|split|dir|folder|files|list|samples"
_SPLIT_PATTERN = re.compile(
    rf"(?:{_NOUN_PATTERN})*({'|'.join(_KINDS_BY_WORD)})(?:{_NOUN_PATTERN}|aligned|cropped|raw)*",
)


@lru_cache(maxsize=1024)
def classify_split(name: str) -> SplitKind | None:
    """Return the kind of a split such as `val`, `Training Set` or `test_images2`, or None for any other `name`.

    `Val Kilmer` is not a split.
    """
    match = _SPLIT_PATTERN.fullmatch(re.sub(r"[\W\d_]", "", name[:100].casefold()))
    return _KINDS_BY_WORD[match[1]] if match else None
