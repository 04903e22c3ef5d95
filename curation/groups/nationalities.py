"""From nationality to group. Like the webly paper, the built-in table covers only Asian and Indian."""

from curation.config.settings import GroupSettings
from curation.text import names

_COUNTRIES_BY_GROUP = {
    "Asian": (
        "China; People's Republic of China; Chinese; CN; CHN",
        "Taiwan; Republic of China; Taiwanese; TW; TWN",
        "Hong Kong; HK; HKG",
        "Japan; Japanese; JP; JPN",
        "South Korea; Republic of Korea; Korea; South Korean; Korean; KR; KOR",
        "North Korea; North Korean; KP; PRK",
        "Mongolia; Mongolian; MN; MNG",
        "Vietnam; Viet Nam; Vietnamese; VN; VNM",
        "Thailand; Thai; TH; THA",
        "Laos; Lao; LA; LAO",
        "Cambodia; Cambodian; KH; KHM",
        "Myanmar; Burmese; MM; MMR",
        "Indonesia; Indonesian; ID; IDN",
        "Philippines; Filipino; PH; PHL",
    ),
    "Indian": (
        "India; Indian; IN; IND",
        "Pakistan; Pakistani; PK; PAK",
        "Bangladesh; Bangladeshi; BD; BGD",
        "Sri Lanka; Sri Lankan; LK; LKA",
    ),
}
_COUNTRY_ALIASES = {
    names.to_name_key(spelling): (names.to_name_key(country.split(";")[0]), group)
    for group, countries in _COUNTRIES_BY_GROUP.items()
    for country in countries
    for spelling in country.split(";")
}


class NationalityTable:
    """Maps a country's name, demonym or ISO code to a group: the built-in table, plus `settings.nationalities`."""

    def __init__(self, settings: GroupSettings) -> None:
        group_keys = {names.to_name_key(name) for name in settings.names}
        self._groups_by_country = {
            country: group for country, group in _COUNTRY_ALIASES.values() if names.to_name_key(group) in group_keys
        }
        self._groups_by_country |= {
            _normalize_country(country): group for country, group in settings.nationalities.items()
        }

    def get_group(self, nationality: str | None) -> str | None:
        """Return the group that all the semicolon-separated values of `nationality` map to, or None."""
        groups = {
            self._groups_by_country.get(_normalize_country(country)) for country in (nationality or "").split(";")
        }
        return (groups.pop() or None) if len(groups) == 1 else None


def _normalize_country(name: str) -> str:
    key = names.to_name_key(name)
    return _COUNTRY_ALIASES[key][0] if key in _COUNTRY_ALIASES else key
