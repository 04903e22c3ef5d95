import pytest

from curation.config import loader
from curation.errors import FacemillError
from curation.masks.settings import MaskSettings, Recipe


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"styles": []}, "at least one"), ({"styles": ["gas"]}, "surgical"), ({"colours": ["blurple"]}, "blurple")],
)
def test_mask_settings_reject_invalid_values(overrides, message):
    with pytest.raises(FacemillError, match=message):
        loader.apply_overrides(MaskSettings(), overrides, "mask.")


def test_recipe_repr_matches_released_marker_input():
    assert repr(Recipe(MaskSettings(("n95",)))) == (
        "Recipe(settings=MaskSettings(styles=('n95',), colours=(), patterns=(), texture=None), "
        "seed=0, detector='yunet')"
    )
