import re

import pytest

from curation.config.loader import apply_overrides
from curation.config.settings import CurateSettings, FreezeSettings, GroupSettings
from curation.errors import FacemillError


@pytest.mark.parametrize(
    ("settings", "overrides", "expected"),
    [
        (CurateSettings(), {"min_face": "wide"}, "min_face must be a whole number, got 'wide'."),
        (CurateSettings(), {"workers": 0}, "curate.workers must be 1 or more, got 0."),
        (GroupSettings(), {"names": ["A", "a"]}, "groups.names must be free of duplicates, got ['A', 'a']."),
        (FreezeSettings(), {"holdout": 1.5}, "freeze.holdout must be at least 0 and under 1, got 1.5."),
    ],
)
def test_apply_overrides_error_shows_offending_value(settings, overrides, expected):
    with pytest.raises(FacemillError, match=re.escape(expected)):
        apply_overrides(settings, overrides)
