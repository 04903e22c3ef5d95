"""From an empty project to a downloaded model, in a browser, with the server killed twice on the way."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from app.demo.orl_faces import list_orl_faces
from curation.catalog import funnel
from curation.catalog.tables.verdicts import Decision
from curation.datasets.format import FrozenDataset
from curation.faces.embedding.embedders import OnnxEmbedder
from tests.support.browser import click_button, open_page, press_decision_key, run_dashboard_server, wait_for_cards
from trainer import runs
from trainer.evaluation.holdout_curves import read_curves


@pytest.fixture
def url_list(tmp_path):
    """A served URL list: ten people with seven photos, three with one (too few to verify), and one missing URL."""
    people = sorted(list_orl_faces().items(), key=lambda person: -len(person[1]))
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site_directory))
    base_url = f"http://127.0.0.1:{server.server_port}"
    rows = ["url,person"]
    for person_index, (name, paths) in enumerate(people[:13]):
        for photo_index, path in enumerate(paths[: 7 if person_index < 10 else 1]):
            (site_directory / f"{person_index}-{photo_index}.pgm").write_bytes(path.read_bytes())
            rows.append(f"{base_url}/{person_index}-{photo_index}.pgm,{name}")
    rows.append(f"{base_url}/missing.jpg,{name}")
    (tmp_path / "urls.csv").write_text("\n".join(rows))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield tmp_path / "urls.csv"
    server.shutdown()
    server.server_close()


def test_dashboard_runs_pipeline_across_server_restarts(yunet, project, url_list, page, tmp_path):
    with run_dashboard_server(project) as server:
        page.goto(server.url)
        collect_source(page, url_list)
        kept_id, dropped_id, undone_id = submit_decisions(page)
        server.kill()

    with run_dashboard_server(project) as server:
        page.goto(server.url)
        hardest_ids, easiest_ids, pinned_id = edit_curriculum(page)
        open_page(page, "Datasets")
        click_button(page, "Freeze")
        expect(page.get_by_text("stages in the order 1, 2, 4, 3")).to_be_visible()
        page.get_by_role("tab", name="Export").click()
        click_button(page, "Export")
        expect(page.get_by_text("Exporting finished")).to_be_visible()
        assert list((project.root / "exports" / "v1-folders").rglob("*.jpg"))
        open_page(page, "Train")
        expect(page.get_by_text("and up to date")).to_be_visible()
        page.get_by_label("Changes to the preset").fill("steps=24 machine.log_steps=1 webly.ways=4")
        click_button(page, "Train Webly")
        expect(page.get_by_text("Training Webly")).to_be_visible()
        server.kill()
    assert not any(run.model for run in runs.list_runs(project.runs_directory))

    with run_dashboard_server(project) as server:
        page.goto(server.url)
        open_page(page, "Train")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download model").click()
        model_path = tmp_path / download.value.suggested_filename
        download.value.save_as(model_path)
        expect(page.get_by_text("Training Webly")).to_have_count(0)
        page.get_by_role("tab", name="Compare").click()
        expect(page.locator(".st-key-card-roc .vega-embed")).to_be_visible()

    embedder = OnnxEmbedder(model_path, 1)
    assert np.isfinite(embedder(np.zeros((1, embedder.alignment.size, embedder.alignment.size, 3), np.uint8))).all()

    # Freezing ran `curate` again, after the first server had been killed.
    with project.catalog.read() as connection:
        photos = {row["id"]: row for row in funnel.iter_photo_records(connection)}
        decisions = connection.execute(select(Decision.action, Decision.reviewer, Decision.at)).all()
    assert [photos[tag_id]["state"] for tag_id in (kept_id, dropped_id, undone_id)] == ["kept", "dropped", "review"]
    assert [row.action for row in decisions] == ["keep", "drop", "keep", "undo"]
    assert all(row.reviewer and row.at for row in decisions)

    (run,) = runs.list_runs(project.runs_directory)
    dataset = FrozenDataset(project.get_dataset_directory("v1"))
    assert run.name == "webly-v1"
    assert sum(row["pairs"] for row in read_curves(run)["groups"]) == run.result["holdout"]["pairs"]
    stage_by_hash = dict(zip(dataset.read_column("photo"), dataset.read_column("stage").tolist(), strict=True))
    assert run.dataset_hash == dataset.hash
    assert {stage_by_hash[photos[tag_id]["sha256"]] for tag_id in hardest_ids} == {2}
    assert {stage_by_hash[photos[tag_id]["sha256"]] for tag_id in easiest_ids} == {0}
    assert stage_by_hash[photos[pinned_id]["sha256"]] == 3
    logged_stages = [line["curriculum_stage"] for line in run.metrics() if "curriculum_stage" in line]
    assert logged_stages[0] <= 1
    assert logged_stages.index(2) < logged_stages.index(3), (
        "the hardest photos entered training before the stage they displaced"
    )


def collect_source(page, url_list):
    click_button(page, "Add a source")
    page.get_by_label("Path, address or service").fill(str(url_list))
    page.get_by_role("textbox", name="Allowed private hosts").fill("127.0.0.1")
    click_button(page, "Add and collect")
    expect(page.get_by_text("Collecting finished")).to_be_visible()
    expect(page.get_by_role("link", name="Not found: 1")).to_be_visible()


def submit_decisions(page):
    """Keep the first card, drop the second, keep and undo the third, and return their tag ids."""
    open_page(page, "Review")
    tag_ids = [int(card.get_attribute("data-key").removeprefix("face:")) for card in wait_for_cards(page).all()]
    for key in "kdku":
        press_decision_key(page, key)
    expect(page.locator(".card .badge")).to_have_text(["Kept", "Dropped"])
    return tag_ids[:3]


def edit_curriculum(page):
    """Swap the last two stages and pin an easy face to stage 4. Return the tag ids that the edits affect."""

    def locate_tiles(stage):
        return page.get_by_role("region", name=f"Stage {stage}").locator(".tile")

    def read_tag_ids(stage):
        return [int(tile.get_attribute("data-tag")) for tile in locate_tiles(stage).all()]

    open_page(page, "Curriculum")
    expect(locate_tiles(4).first).to_be_visible()
    hardest_ids = read_tag_ids(4)
    pinned_id, *easiest_ids = read_tag_ids(1)
    page.get_by_label("Train stage 4 earlier").click()
    expect(page.get_by_role("region", name="Stage 3")).to_contain_text("Hardest")
    locate_tiles(1).first.drag_to(page.get_by_role("region", name="Stage 4"))
    expect(page.get_by_role("region", name="Stage 4").locator(".pinned")).to_have_count(1)
    return hardest_ids, easiest_ids, pinned_id
