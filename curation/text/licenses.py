"""Normalizes the license names that sources use, and looks up their terms."""

import re
from collections.abc import Collection
from functools import lru_cache

UNKNOWN_LICENSE = "unknown"

_VERSION_PATTERN = r"(?:-(\d\.\d(?:-[a-z]{2,3})?))?"
_CREATIVE_COMMONS_PATTERN = re.compile(rf"cc-(by(?:-nc)?(?:-sa|-nd)?){_VERSION_PATTERN}")
_OPEN_LICENSE_PATTERN = re.compile(
    r"(cc-by|cc0|pdm|public-domain|no-(known-copyright-)?restrictions|united-states-government-work"
    r"|attribution|gfdl|fal|ogl|copyrighted-free-use)(-|$)"
)
_URL_PATTERN = re.compile(
    r"https?://(?:www\.)?creativecommons\.org/(?:licenses|publicdomain)/(.+?)(?:/deed.*|/legalcode.*)?/?"
)
_NAME_SUBSTITUTIONS = {
    "creative-commons": "cc",
    "attribution": "by",
    "non-?commercial": "nc",
    "share-?alike": "sa",
    "no-?deriv(ative)?s?(-works)?": "nd",
    "nd-nc": "nc-nd",
    "sa-nc": "nc-sa",
    "-(international|generic|unported|licen[cs]e)": "",
    r"(?<=by|nc|sa|nd)(?=\d)": "-",
    r"^(cc-)+(zero|0)": "cc0",
    r"^(cc-mark|cc-pdm|public-domain-mark)": "pdm",
    r"^pd(-.*)?$": "public-domain",
}


@lru_cache(maxsize=4096)
def normalize_license(license: str | None) -> str:
    """Return a canonical id: `CC BY-SA 4.0`, `cc_by_sa_4.0` and that license's URL all give `cc-by-sa-4.0`."""
    name = (license or "").strip().casefold()
    if url_match := _URL_PATTERN.fullmatch(name):
        name = f"cc {url_match[1]}"
    name = re.sub(r"[\s_/-]+", "-", name).strip("-")
    if name.startswith(("cc", "creative", "attribution-", "pd", "public")):
        for pattern, replacement in _NAME_SUBSTITUTIONS.items():
            name = re.sub(pattern, replacement, name)
    return re.sub(r"^by\b", "cc-by", name) or UNKNOWN_LICENSE


def is_license_allowed(license: str | None, allowed_licenses: Collection[str]) -> bool:
    """Whether `license` is in `allowed_licenses`, where a name without a version (`CC BY`) matches every version."""
    license_id = normalize_license(license)
    return any(
        re.fullmatch(rf"{re.escape(normalize_license(name))}(-\d.*|(?<=\d)-[a-z]+)?", license_id)
        for name in allowed_licenses
    )


def is_adaptation_allowed(license: str | None, noncommercial: bool) -> bool:
    """Whether `license` permits cropping, masking and training, for a `noncommercial` use or not. False if unknown."""
    name = normalize_license(license)
    terms = name.split("-")
    return bool(_OPEN_LICENSE_PATTERN.match(name)) and "nd" not in terms and (noncommercial or "nc" not in terms)


@lru_cache(maxsize=4096)
def get_license_url(license: str | None) -> str | None:
    """Return the URL of a Creative Commons license, or None for another license or an unknown version."""
    name = normalize_license(license)
    if (match := _CREATIVE_COMMONS_PATTERN.fullmatch(name)) and match[2]:
        return f"https://creativecommons.org/licenses/{match[1]}/{match[2].replace('-', '/')}/"
    if url_slug := {"cc0": "zero", "pdm": "mark"}.get(name.removesuffix("-1.0")):
        return f"https://creativecommons.org/publicdomain/{url_slug}/1.0/"
    return None


def describe_license_terms(license: str | None) -> str:
    """Summarize the restrictions of `license` in a few words, for a datasheet."""
    name = normalize_license(license)
    if match := _CREATIVE_COMMONS_PATTERN.fullmatch(name):
        terms = {"by": "credit", "nc": "non-commercial only", "sa": "share alike", "nd": "no adaptations"}
        return ", ".join(terms[term] for term in match[1].split("-"))
    if name == UNKNOWN_LICENSE:
        return "no permission is recorded"
    return "none" if is_license_allowed(name, ("cc0", "pdm", "public domain")) else "see its terms"
