"""Tokenizes text such that a name gives the same words in a caption, a path or a URL."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote

type Words = tuple[str, ...]

MAX_NAME_WORDS = 12

_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Thai, Japanese and Chinese."""
_ACCENT = "[\u0300-\u036f]"
_COMBINING_MARKS = "".join(
    character for character in map(chr, range(0x300, 0x1E00)) if unicodedata.category(character) in ("Mn", "Mc")
)
"""Accents, and the vowel signs of scripts such as Devanagari, which `re` does not count as letters."""
WORD_PATTERN = re.compile(rf"[{_UNSPACED_SCRIPTS}]|\d+|(?:[^\W\d_{_UNSPACED_SCRIPTS}][{_COMBINING_MARKS}]*)+")
_TRANSLITERATION = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th", "\u02bb": ""}
)
"""Latin letters that Unicode does not decompose into a base letter and an accent."""


def decode_text(text: str) -> str:
    """Decode the percent escapes in `text`, and normalize it to NFC."""
    return unicodedata.normalize("NFC", unquote(text))


def tokenize_text(text: str) -> Words:
    """Return the words of `text` without case or accents. In a script without spaces, each character is a word."""
    return tuple(map(fold_word, WORD_PATTERN.findall(decode_text(text))))


def transliterate_words(name: Words) -> Words:
    """Replace the letters that `tokenize_text` cannot strip of their accent, as in `søren` to `soren`."""
    return tuple(word.translate(_TRANSLITERATION) for word in name)


def split_camel_case(text: str) -> str:
    """Insert a space before character capital that starts a word, as in `AlGore` and `JKRowling`."""
    characters = []
    for previous, current, following in zip(" " + text, text, text[1:] + " ", strict=False):
        if current.isupper() and (previous.islower() or (previous.isupper() and following.islower())):
            characters.append(" ")
        characters.append(current)
    return "".join(characters)


def is_distinctive(name: Words) -> bool:
    """Whether `name` has two or more non-numeric words, so that a mention identifies the person (unlike `Lee`)."""
    return sum(not word.isdecimal() for word in name) > 1


def is_searchable(name: Words) -> bool:
    """Whether `name` is specific enough to search for in text. A number or two letters would match too often."""
    letter_count = sum(len(word) for word in name if not word.isdecimal())
    return len(name) <= MAX_NAME_WORDS and (letter_count > 2 or (is_distinctive(name) and not "".join(name).isascii()))


def iter_ngrams(words: Words, start: int) -> Iterator[Words]:
    """Yield the n-grams of `words` that begin at index `start`, longest (MAX_NAME_WORDS) first."""
    return (words[start:end] for end in range(min(len(words), start + MAX_NAME_WORDS), start, -1))


@lru_cache(maxsize=1 << 16)
def fold_word(word: str) -> str:
    """Remove the case and the accents of `word`."""
    return re.sub(_ACCENT, "", unicodedata.normalize("NFKD", word)).casefold()
