import pkgutil
import subprocess
import sys

import pytest

from curation.masks import patterns, registry, styles


def test_registry_lists_every_style_module_and_pattern():
    assert {module.name for module in pkgutil.iter_modules(styles.__path__)} == {"base", *registry.STYLES}
    assert {"plain", *patterns.PATTERNS_BY_NAME} == set(registry.PATTERNS)


@pytest.mark.parametrize(("name", "expected"), [("surgical", "Surgical"), ("kn95", "KN95")])
def test_format_style_label_capitalizes_words_and_codes(name, expected):
    assert registry.format_style_label(name) == expected


def test_registry_and_settings_import_no_numerical_library():
    code = "import sys, curation.masks.settings; print(*{'numpy', 'cv2', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
