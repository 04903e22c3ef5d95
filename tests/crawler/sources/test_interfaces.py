import inspect
import sys
from types import ModuleType
from typing import get_protocol_members

import pytest

from crawler.sources import SOURCE_CATEGORIES, SourceCategory, interfaces

INTERFACES = {
    SourceCategory.LOCAL: (interfaces.load_local_source, interfaces.LocalSource),
    SourceCategory.LIST: (interfaces.load_listable_source, interfaces.ListableSource),
    SourceCategory.SITE: (interfaces.load_listable_source, interfaces.ListableSource),
    SourceCategory.SEARCH: (interfaces.load_search_source, interfaces.SearchSource),
}


def list_parameter_names(function):
    return [name for name in inspect.getargs(function.__code__).args if name != "self"]


@pytest.mark.parametrize("kind", SOURCE_CATEGORIES)
def test_source_module_satisfies_protocol_of_its_category(kind):
    load_source, protocol = INTERFACES[SOURCE_CATEGORIES[kind]]
    module = load_source(kind)
    expected = {name: list_parameter_names(getattr(protocol, name)) for name in get_protocol_members(protocol)}
    assert expected
    assert {name: list_parameter_names(getattr(module, name)) for name in expected} == expected


@pytest.mark.parametrize("category", SourceCategory)
def test_load_source_rejects_module_without_required_functions(monkeypatch, category):
    monkeypatch.setitem(sys.modules, "crawler.sources.incomplete", ModuleType("incomplete"))
    load_source, _ = INTERFACES[category]
    with pytest.raises(TypeError, match="'incomplete' must define"):
        load_source("incomplete")
