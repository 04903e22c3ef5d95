"""Matches roster names in free text, such as captions and alt text."""

import re
from collections import defaultdict

from curation.catalog.tombstones import NameStatus
from curation.roster import Roster
from curation.text.names import is_numeric_label, to_name_key
from curation.text.tokenizer import Words, decode_text, tokenize_text

_CREDIT_PATTERN = re.compile(
    r"(?:\b(?:photo(?:graph)?(?:ed)?|image|picture|portrait|taken|shot) by\b"
    r"|\b(?:credits?|photographer) ?:|©)[^,;()|]*",
    re.IGNORECASE,
)


class CaptionMatcher:
    """An index of the roster's names and aliases by their tokens."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._spellings: dict[Words, str] = {}
        self._lengths_by_first_word: dict[str, set[int]] = defaultdict(set)
        colliding_spellings: dict[Words, list[str]] = {}
        for spelling in roster.spellings:
            name_tokens = tokenize_text(spelling)
            if not name_tokens or is_numeric_label(spelling):
                continue
            first_spelling = self._spellings.setdefault(name_tokens, spelling)
            if first_spelling != spelling:
                colliding_spellings.setdefault(name_tokens, [first_spelling]).append(spelling)
            self._lengths_by_first_word[name_tokens[0]].add(len(name_tokens))
        self._ambiguous_spellings = {
            name_tokens: spellings
            for name_tokens, spellings in colliding_spellings.items()
            if len({tuple(roster.find_ids(spelling)) for spelling in spellings}) > 1
        }

    def find_names(self, text: str) -> list[str]:
        """Return the names and aliases that occur in `text` as whole words, outside a photographer's credit.

        The longest match wins, so `Ann Lee Smith` does not also match Ann Lee. Accents are significant only if they
        alone distinguish two people. If anyone matches, erased names are returned too, so that the photo is blocked.
        """
        text = _CREDIT_PATTERN.sub(" ", text)
        tokens = tokenize_text(text)
        names: list[str] = []
        position = 0
        while position < len(tokens):
            name_tokens = self._match_longest_name(tokens, position)
            if name_tokens:
                names += self._select_spellings(name_tokens, text)
            position += len(name_tokens) or 1
        if names:
            mentions = self._roster.tombstones.find_mentions(text)
            names += (name for name in mentions if self._roster.get_status(name) is NameStatus.ERASED)
        return list(dict.fromkeys(names))

    def _match_longest_name(self, tokens: Words, position: int) -> Words:
        """Return the tokens of the longest name that starts at `position`, or an empty tuple."""
        for length in sorted(self._lengths_by_first_word.get(tokens[position], ()), reverse=True):
            candidate = tokens[position : position + length]
            if candidate in self._spellings:
                return candidate
        return ()

    def _select_spellings(self, name_tokens: Words, text: str) -> list[str]:
        """Return the spelling of `name_tokens`. If several people share them, return those that `text` has exactly."""
        if name_tokens not in self._ambiguous_spellings:
            return [self._spellings[name_tokens]]
        text_key = to_name_key(decode_text(text))
        return [spelling for spelling in self._ambiguous_spellings[name_tokens] if to_name_key(spelling) in text_key]
