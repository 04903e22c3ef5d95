"""Times every page and review action of the dashboard in Chromium, on catalogs of 10,000 and 1,000,000 faces.

A time runs from the click or key press until the page is drawn, its images are loaded and any decision is saved.
The order of the two catalogs alternates. Each figure is the median of the rounds, after one warm-up round.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.browser import launch_chromium

CATALOG_SIZES = (10_000, 1_000_000)
READY_SELECTORS = {
    "Overview": ".fm-strip img",
    "People": "[data-testid=stDataFrame] canvas",
    "Sources": ".fm-bar",
    "Review": ".card",
    "Browse": ".compact .card",
    "Balance and masks": ".fm-strip img",
    "Curriculum": ".vega-embed svg",
    "Datasets": ".st-key-freeze-name",
    "Train": ".st-key-train-changes",
    "Settings": "textarea",
}
QUEUE_KEYS = {"Duplicates": "d", "Merges": "1", "Splits": "d", "Names": "1", "Groups": "1", "Audit": "k", "Labels": "k"}
_TIMING_SCRIPT = """
const roots = () => [document, ...[...document.querySelectorAll("[data-testid^=stBidi]")].map((e) => e.shadowRoot)];
window.queryAll = (selector) => roots().flatMap((root) => (root ? [...root.querySelectorAll(selector)] : []));
window.armTimer = (type, title, selector) => void (window.timing = new Promise((resolve) => {
  const check = (startTime) => {
    const done = document.querySelector("[data-test-script-state=notRunning] h1")?.textContent === title
      && queryAll(selector).length && !queryAll("[aria-busy=true], [data-stale=true], [data-testid=stSkeleton]").length
      && queryAll("img").every((image) => image.complete)
      && !queryAll(".status").some((e) => e.textContent === "Saving…");
    const errorMessage = queryAll(".alert, .fm-notice.bad").map((e) => e.textContent).join("");
    const elapsed = performance.now() - startTime;
    if (done || elapsed > 20000) resolve([elapsed, done ? errorMessage : "not ready after 20 seconds"]);
    else setTimeout(check, 3, startTime);
  };
  const start = (event) => requestAnimationFrame(() => check(event.timeStamp));
  addEventListener(type, start, { capture: true, once: true });
}));
"""


@contextmanager
def serve_dashboard(root, face_count):
    """Serve a synthetic catalog of `face_count` faces from a subprocess, and yield its URL."""
    command = [sys.executable, "-m", "tests.support.synthetic_catalog", str(root / str(face_count)), str(face_count)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[1]
        finally:
            server.terminate()


def time_action(page, action, title, selector=".card"):
    """Return the milliseconds from `action`, a key or a locator to click, until page `title` shows `selector`."""
    is_key = isinstance(action, str)
    page.evaluate("(args) => armTimer(...args)", ["keydown" if is_key else "click", title, selector])
    if is_key:
        page.keyboard.press(action)
    else:
        action.click()
    milliseconds, error_message = page.evaluate("timing")
    if error_message:
        raise SystemExit(f"{title}: {error_message}")
    return milliseconds


def time_page_open(page, title):
    link = page.get_by_test_id("stSidebarNav").get_by_role("link", name=title)
    return time_action(page, link, title, READY_SELECTORS[title])


def time_pages(page):
    """Yield (name, milliseconds) for opening each page."""
    for title in [*list(READY_SELECTORS)[1:], "Overview"]:
        yield title, time_page_open(page, title)
    yield "A reason's photos", time_action(page, page.get_by_role("link", name="Wrong person"), "Browse")
    yield "Next page in Browse", time_action(page, "n", "Browse")


def time_review_actions(page):
    """Yield (name, milliseconds) for opening, deciding and undoing in each review queue."""
    time_page_open(page, "Review")
    for queue in QUEUE_KEYS:
        yield f"{queue}: open", time_action(page, page.get_by_role("tab", name=queue), "Review")
        yield f"{queue}: decide", time_action(page, QUEUE_KEYS[queue], "Review")
        yield f"{queue}: undo", time_action(page, "u", "Review")
    page.keyboard.press("m")
    page.keyboard.type("Person 77")
    page.get_by_role("option").first.wait_for()
    yield "Labels: move", time_action(page, "Enter", "Review", ".card.decided.plain")
    page.keyboard.down("Shift")
    yield "Labels: keep a page, load the next", time_action(page, "K", "Review")
    page.keyboard.up("Shift")
    yield "Labels: skip a page", time_action(page, "n", "Review")
    time_page_open(page, "Settings")


SCENARIOS = {"pages": time_pages, "actions": time_review_actions}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the catalogs for the next run")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--only", choices=SCENARIOS)
    options = parser.parse_args()
    times = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        root = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        browser = stack.enter_context(launch_chromium())
        tabs = {}
        for face_count in CATALOG_SIZES:
            tabs[face_count] = browser.new_page(viewport={"width": 1440, "height": 860})
            tabs[face_count].add_init_script(_TIMING_SCRIPT)
            tabs[face_count].goto(stack.enter_context(serve_dashboard(root, face_count)))
        for scenario in [SCENARIOS[options.only]] if options.only else SCENARIOS.values():
            for round_index in range(options.rounds + 1):
                order = CATALOG_SIZES[:: -1 if round_index % 2 else 1]
                for timings in zip(*(scenario(tabs[face_count]) for face_count in order), strict=True):
                    for face_count, (name, milliseconds) in zip(order, timings, strict=True):
                        times[name][face_count].append(milliseconds)
    print(f"| | {CATALOG_SIZES[0]:,} faces | {CATALOG_SIZES[1]:,} faces | Ratio |\n|---|---|---|---|")
    for name, times_by_size in times.items():
        small_median, large_median = (statistics.median(times_by_size[face_count][1:]) for face_count in CATALOG_SIZES)
        print(f"| {name} | {small_median:.0f} ms | {large_median:.0f} ms | {large_median / small_median:.2f} |")


if __name__ == "__main__":
    main()
