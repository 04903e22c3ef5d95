"""The pages in a browser."""

from pathlib import Path

import numpy as np
from playwright.sync_api import expect
from sqlalchemy import func, insert, select, update

from curation.catalog.tables.analysis import FaceRow
from curation.catalog.tables.collection import Person, Sighting, Source, WikidataCandidates
from curation.catalog.tables.verdicts import Decision, Verdict
from curation.enums import ReviewAction
from curation.review.decisions import DecisionRequest
from tests.support import synthetic_catalog
from tests.support.browser import (
    PASSWORD,
    click_button,
    open_page,
    press_decision_key,
    run_dashboard_server,
    wait_for_cards,
)
from tests.support.decisions import commit_decisions

MARKUP = "![x](/tracker.png) <img src=/tracker.png> **bold** <b>b</b>"
EMPTY_STATE_TEXTS = {
    "People": "Nobody is on the roster yet",
    "Sources": "Path, address or service",
    "Review": "Nothing to review yet",
    "Browse": "No photos yet",
    "Balance and masks": "No face is kept yet",
    "Curriculum": "No face is kept yet",
    "Datasets": "Nothing to freeze yet",
    "Train": "Nothing to train on yet",
    "Overview": "Start with a source of photos",
}


def query_scalar(project, query):
    with project.catalog.read() as connection:
        return connection.scalar(query)


def test_pages_of_empty_project_show_next_step_and_accept_input(project, page):
    with run_dashboard_server(project) as server:
        page.goto(server.url)
        for title, expected_text in EMPTY_STATE_TEXTS.items():
            open_page(page, title)
            expect(page.get_by_text(expected_text)).to_be_visible()

        open_page(page, "People")
        roster = {"name": "r.csv", "mimeType": "text/csv", "buffer": b"Name;Group\nAnn Lee;Asian\nBo Ek;\n"}
        with page.expect_response("**/upload_file/**"):
            page.locator("input[type=file]").set_input_files(roster)
        click_button(page, "Import the file")
        expect(page.get_by_text("2 added")).to_be_visible()
        page.get_by_text("Add people", exact=True).click()
        page.get_by_label("Or names").fill('Lee, "Cy"\n\nann lee')
        click_button(page, "Add the names")
        expect(page.get_by_text("1 added")).to_be_visible()
        assert query_scalar(project, select(Person.name).order_by(Person.id.desc())) == 'Lee, "Cy"'

        page.reload()
        page.locator("[data-testid=stDataFrame] .dvn-scroller").dblclick(position={"x": 150, "y": 62})
        page.locator(".gdg-input").fill("Ann Li")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Saved.", exact=True)).to_be_visible()
        assert query_scalar(project, select(Person.aliases).where(Person.name == "Ann Li"))[0].lower() == "ann lee"

        open_page(page, "Settings")
        page.set_viewport_size({"width": 1280, "height": 500})
        for text, expected_message in (
            ("[freeze]\nholdot = 0.3", "Did you mean freeze.holdout"),
            ("a = " + "[" * 5000, "The text nests over 50 levels"),
            ("[freeze]\nseed = 3", "Saved."),
        ):
            page.get_by_label("facemill.toml").fill(text)
            click_button(page, "Save")
            expect(page.get_by_text(expected_message)).to_be_in_viewport()
        assert (project.root / "facemill.toml").read_text() == "[freeze]\nseed = 3"

        (project.root / "facemill.toml").write_bytes(b"# caf\xe9\n")
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text("is not UTF-8")
        expect(page.get_by_role("button", name="Save")).to_have_count(0)
        server.terminate()
        assert server.wait(60) == 0


def test_pages_escape_untrusted_text(synthetic_project, page):
    with synthetic_project.catalog.write() as connection:
        connection.execute(update(Person).values(name=MARKUP, declared_group=MARKUP))
        connection.execute(update(Sighting).values(caption=MARKUP, author=MARKUP, page="javascript:alert(1)"))
        connection.execute(update(Source).values(location=Source.location + MARKUP, error=MARKUP))
        connection.execute(update(WikidataCandidates).values(candidates={"Q1": MARKUP}))
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    with run_dashboard_server(synthetic_project) as server:
        page.goto(server.url)
        page.get_by_role("link", name="Wrong person").click()
        expect(wait_for_cards(page).first).to_contain_text("Wrong person")
        assert all("Wrong person" in text for text in wait_for_cards(page).all_inner_texts())
        for title in ("Browse", "Sources", "Review"):
            open_page(page, title)
            expect(page.get_by_text(MARKUP).first).to_be_visible()
            assert not page.locator("a[href^=javascript]").count()
        for queue in ("Merges", "Names"):
            page.get_by_role("tab", name=queue).click()
            expect(wait_for_cards(page).first.get_by_role("button").first).to_contain_text(MARKUP)
        for title, selector in (("People", "canvas"), ("Curriculum", ".tile"), ("Balance and masks", ".fm-table")):
            open_page(page, title)
            expect(page.locator(selector).first).to_be_visible()
        memory_map = Path(f"/proc/{server.pid}/maps")
        if memory_map.exists():
            assert "libtorch" not in memory_map.read_text()
    assert not [url for url in requested_urls if "tracker" in url]


def test_review_page_saves_keyboard_decisions_after_login(synthetic_project, page):
    with run_dashboard_server(synthetic_project, FACEMILL_PASSWORD=PASSWORD) as server:
        page.goto(server.url + "/review")
        page.get_by_label("Your name").fill("Ada")
        page.get_by_label("Password").fill(PASSWORD)
        click_button(page, "Log in")
        open_page(page, "Review")
        keys = [card.get_attribute("data-key") for card in wait_for_cards(page).all()]
        tag_ids = [int(key.removeprefix("face:")) for key in keys]

        commit_decisions(synthetic_project, [DecisionRequest(tag_ids[0], ReviewAction.DROP)], "Grace")
        press_decision_key(page, "k")
        expect(page.get_by_role("alert").filter(has_text="Not saved")).to_contain_text("Grace")
        expect(page.locator(".badge")).to_have_text(["Dropped"])

        page.keyboard.press("m")
        page.keyboard.type("Dora Kim")
        press_decision_key(page, "Enter")
        name_query = select(Person.name).join(Verdict).where(Verdict.tag_id == tag_ids[1])
        assert query_scalar(synthetic_project, name_query) == "Dora Kim"

        page.keyboard.type("kdkuuu")  # Faster than the decisions can be saved.
        expect(page.locator(".badge")).to_have_text(["Dropped", "Moved"])
        page.keyboard.press("Shift+K")
        expect(page.locator(f'[data-key="{keys[0]}"]')).to_have_count(0)
        states_query = select(func.group_concat(Verdict.state.distinct())).where(Verdict.tag_id.in_(tag_ids[2:]))
        assert query_scalar(synthetic_project, states_query) == "kept"
        press_decision_key(page, "u")
        assert [card.get_attribute("data-key") for card in wait_for_cards(page).all()] == keys
        assert query_scalar(synthetic_project, states_query) == "review"
        decision_count = query_scalar(synthetic_project, select(func.count()).where(Decision.reviewer == "Ada"))
        assert decision_count == 7 + 2 * len(tag_ids[2:])

        with synthetic_project.catalog.write() as connection:
            face_row = connection.execute(select(FaceRow.__table__).filter_by(id=tag_ids[2])).mappings().one()
            connection.execute(insert(FaceRow).values({**face_row, "id": 9000, "box": np.array([0, 0, 25, 20])}))
        page.reload()
        page.get_by_title("This is the face that is meant").click()
        for key, face_id in (("k", 9000), ("u", tag_ids[2])):
            press_decision_key(page, key)
            assert query_scalar(synthetic_project, select(Verdict.face_id).filter_by(tag_id=tag_ids[2])) == face_id


def test_browse_page_erases_person_only_after_confirmation(tmp_path, page):
    project = synthetic_catalog.build_project_with_photos(tmp_path / "project", 60)
    with run_dashboard_server(project) as server:
        page.goto(server.url + "/browse")
        page.get_by_label("Person", exact=True).fill("SON 2")
        page.keyboard.press("Enter")
        expect(wait_for_cards(page).first).to_contain_text("Person 2")
        face_url = server.url + wait_for_cards(page).first.locator("img").get_attribute("src")
        click_button(page, "Erase this person…")
        expect(page.get_by_text("To erase: the person Person 2")).to_be_visible()
        expect(page.get_by_role("button", name="Erase for good")).to_be_disabled()
        assert page.request.get(face_url).ok
        page.get_by_text("I understand").click()
        click_button(page, "Erase for good")
        expect(page.get_by_text("Erasing finished")).to_be_visible()
        assert page.request.get(face_url).status == 404
    assert query_scalar(project, select(Person.id).where(Person.name == "Person 2")) is None
    assert not [path for path in (project.root / "logs").iterdir() if "Person 2" in path.read_text()]
