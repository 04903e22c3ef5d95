import pytest
import streamlit

from app.dashboard.widgets import elements


@pytest.fixture
def session_state(monkeypatch):
    state = {}
    monkeypatch.setattr(streamlit, "session_state", state)
    return state


def test_callback_shows_advice_for_full_catalog(project, session_state):
    def fill_catalog():
        with project.catalog.write() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count = 1")
            connection.exec_driver_sql("CREATE TABLE large AS SELECT zeroblob(9000000)")

    elements.create_callback(fill_catalog)()
    message, style = session_state["flash"]
    assert "Free some space" in message
    assert style == "bad"


def test_callback_propagates_internal_error(session_state):
    with pytest.raises(ZeroDivisionError):
        elements.create_callback(lambda: 1 / 0)()
