"""Classifies a directory by its name alone: a split, a group, a generic level, an album, or a person's name or id."""

import re
from enum import Enum, auto
from functools import lru_cache

from curation.text.splits import classify_split


class NameKind(Enum):
    HOUSEKEEPING = auto()
    """`#recycle`, `thumbnails`: its images are not part of the dataset."""
    UNNAMED = auto()
    """`unknown`, `distractors`: its photos name nobody."""
    SPLIT = auto()
    GROUP = auto()
    GENERIC = auto()
    """`images`, `part_2`, `actresses`, `with_mask`: it may lie above or below the people."""
    ALBUM = auto()
    """`2019`, `frontal`, `video_3`, `Summer Trip`: it usually lies below a person."""
    FULL_NAME = auto()
    IDENTITY_ID = auto()
    """`n000002`, `m.0107_f`, `id10001`, `person_7`."""
    NUMBER = auto()
    OTHER = auto()


def _compile_words(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


_HOUSEKEEPING_PATTERN = re.compile(
    r"[#@](recycle|snapshots?|recently-snapshot|tmp|__thumb|sharebin|transcode)|recycle[rd]|lost\+found|found\.\d{3}"
    r"|__pycache__|node_modules|network trash folder|temporary items|.*\.lrdata"
    r"|[_@~]*(thumb(nail)?s?([ _-]?\d+(x\d+)?)?|previews?|cache|trash|ipynb_checkpoints)_*"
)
_UNNAMED_PATTERN = _compile_words(
    "unknowns? unidentified unnamed untagged unsorted uncategori[sz]ed others? misc miscellaneous strangers? "
    "distractors? negatives? non?face[sd]?"
)
_GENERIC_PATTERN = _compile_words(
    "data datasets? database db dataroot images? imgs? jpe?gs? pngs? jpegimages faces? photos? pics? pictures? files "
    "frames? crops? cropped align aligned unaligned raw orig originals? processed preprocessed resized clean cleaned "
    "extracted augmented funneled deepfunneled mtcnn rgb gr[ae]y x v px people persons identities subjects classes "
    "celebs? celebrit(y|ies) known label+ed all full new final main archive input output outputs export exports "
    "downloads? samples examples results plots figures docs assets dcim sets? subsets? parts? folds? batch(es)? "
    "shards? chunks? splits? cam(era)?s? males? females? m[ae]n wom[ae]n actors actresses with without no masks? "
    "masked unmasked nomask bare celeba lfw per race"
)
_DATASET_PATTERN = _compile_words("datasets? database db imgs? images aligned cropped faces celeba")
_ALBUM_PATTERN = _compile_words(
    "frontal profile front side left right poses? videos? vids? clips? tracks? seq(uence)?s? sessions? scenes? takes? "
    "albums? events? holidays? vacations? trips? weddings? birthdays? part(y|ies) graduation school work home beach "
    "selfies? portraits? family friends instagram facebook google bing flickr old young glasses sunglasses"
)
_SEASON_PATTERN = _compile_words("spring summer autumn fall winter christmas xmas easter")
_DATE_PATTERN = re.compile(r"(?<![a-z\d])(19|20)\d\d(?!\d)")
_GROUP_PATTERN = re.compile(
    r"(caucasian|(east|south|southeast|west)?asian|indian|african(american)?|white|black|latino|hispanic"
    r"|latinohispanic|middleeastern|european)s?"
)
_IDENTITY_ID_PATTERN = re.compile(
    r"(n|nm|id|q)\d{3,}|[mg]\.[\da-z_]{3,}|\d+@n\d\d.*"
    r"|(person|people|subject|subj|identity|id|class|label|cluster|user|face|celeb|actor|(fe)?male|(wo)?man|s|p)"
    r"[ _-]?\d+"
)
_SPLIT_WORDS = ("train", "training", "val", "valid", "validation", "test", "testing")
_NAME_PARTICLES = {"de", "del", "della", "da", "di", "du", "dos", "van", "von", "der", "den", "la", "le", "al", "bin"}
_AMBIGUOUS_WORDS = {"val", "dev", "gallery", "query", "white", "black", "man", "cam", "new"}


@lru_cache(maxsize=4096)
def classify_name(name: str) -> NameKind:
    folded = name.casefold()
    words = _split_words(folded)
    if folded.isdecimal():
        return NameKind.ALBUM if _DATE_PATTERN.fullmatch(folded) else NameKind.NUMBER
    if _HOUSEKEEPING_PATTERN.fullmatch(folded):
        return NameKind.HOUSEKEEPING
    if classify_split(name):
        return NameKind.SPLIT
    if _IDENTITY_ID_PATTERN.fullmatch(folded):
        return NameKind.IDENTITY_ID
    specific_words = [word for word in words if not _GENERIC_PATTERN.fullmatch(word)]
    has_digit = re.search(r"\d", folded)
    if _GROUP_PATTERN.fullmatch("".join(words)):
        return NameKind.IDENTITY_ID if has_digit else NameKind.GROUP  # `Asian_017` is one person
    if not has_digit and any(map(_UNNAMED_PATTERN.fullmatch, ("".join(words), "".join(specific_words)))):
        return NameKind.UNNAMED
    if words and not specific_words and len(folded) > 2 and folded not in _AMBIGUOUS_WORDS:
        return NameKind.GENERIC
    if _DATE_PATTERN.search(folded) or any(map(_ALBUM_PATTERN.fullmatch, words[-1:])):
        # `Neil Young` is a name, and `Summer Trip` is not.
        return NameKind.FULL_NAME if words[1:] and words[-1] in ("young", "old", "holiday") else NameKind.ALBUM
    if len(words) == 1 and _SEASON_PATTERN.fullmatch(words[0]):
        return NameKind.ALBUM
    return NameKind.FULL_NAME if _is_full_name(name) else NameKind.OTHER


def is_ambiguous_word(name: str) -> bool:
    """Whether the name of a split or a group has another use, as `Val`, `White` and `gallery` do."""
    return name.casefold() in _AMBIGUOUS_WORDS


def has_dataset_word(name: str) -> bool:
    """Whether `name` is like `AFDB_face_dataset` or `frame_images_DB`."""
    return any(map(_DATASET_PATTERN.fullmatch, _split_words(name.casefold())))


def is_date(name: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d([ ._-]\d\d){0,2}", name))


def find_split(name: str) -> str | None:
    """Return `name` if it is a split, or the split word that ends it, as in `vggface2_test`."""
    if classify_split(name):
        return name
    last_word = re.split(r"[ _.-]", name)[-1]
    return last_word if last_word in _SPLIT_WORDS else None


def strip_counter(file_name: str) -> str:
    """Return the stem of `file_name` without its trailing numbers: `Ann_Lee_0001.jpg` becomes `Ann_Lee`."""
    stem = file_name.rpartition(".")[0] or file_name
    return re.sub(r"[ _.-]*\(\d+\)$|[ _.-]+\d+$|(?<=[^\W\d])\d+$", "", stem)


def _split_words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text)


def _is_full_name(name: str) -> bool:
    """Whether `name` has two to five capitalized words, or is two to four Chinese or Korean characters."""
    if re.fullmatch(r"[\u4e00-\u9fff\uac00-\ud7a3]{2,4}", name):
        return True
    words = [word for word in re.split(r"[ _,]+", name) if word and word not in _NAME_PARTICLES]
    has_capitals = all(word[0].isupper() for word in words)
    return 2 <= len(words) <= 5 and has_capitals and not re.search(r"\d", name) and not has_dataset_word(name)
