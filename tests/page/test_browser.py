"""The page, opened from a file in headless Chromium."""

import json
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

import recording
from allocbench.render import formats
from allocbench.reports.folders import page_reports

HOSTILE = "\"'></table></script><img src=x onerror=alert(1)>{{ 7*7 }}&amp;$\\x{"
LONG = "very_long_" * 12
FLAGS = (
    *("--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


def write_page(path, *folders):
    reports = page_reports(recording.analyses(*folders))
    path.write_text(formats.find("html").render(reports, False), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def browser(require):
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium")
    for flag in FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    service = webdriver.ChromeService(require("chromedriver", "chromium-driver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver


@pytest.fixture(scope="module")
def written(record):
    def crash(sample):
        if sample["job"] == f"s/c/t1/time-2/{LONG}":
            log = f"\x1b[31mfirst\x1b[0m\n</pre>{HOSTILE}\n"
            sample.update(status="signal", detail=HOSTILE, metrics={}, log=log)

    times = {"a": 9, "b": 1200, "c": 0.5, HOSTILE: 10}
    costs = {HOSTILE: (2, 2), LONG: (times, 3)}
    folders = [record.cost(costs, list(times), edit=crash, load=1000, host=HOSTILE)]
    folders.append(record.cost({HOSTILE: (5, 5)}, "a", suite="t", host=HOSTILE))
    folders.append(record.protection({HOSTILE: 90, LONG: 50}, host=HOSTILE))
    folders.append(record.replay({f"real {HOSTILE}": 50, "model 1": 0}))
    return write_page(record.root / "page.html", *folders)


def resize(browser, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


@pytest.fixture
def page(browser, written):
    resize(browser, 1280)
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(written.as_uri())
    yield browser
    assert browser.get_log("browser") == []


def every(parent, selector):
    return parent.find_elements(By.CSS_SELECTOR, selector)


def texts(parent, selector):
    return [element.text for element in every(parent, selector)]


def test_it_needs_no_other_file_and_its_figures_load(page, written):
    events = [json.loads(entry["message"])["message"] for entry in page.get_log("performance")]
    sent = [e["params"]["request"] for e in events if e["method"] == "Network.requestWillBeSent"]
    assert [r["url"] for r in sent if not r["url"].startswith("data:")] == [written.as_uri()]
    widths = page.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 3
    assert all(widths)


def test_it_opens_with_the_decision_and_links_to_the_rest(page):
    sections = ["Cost against protection", "Cost", "Protection", "CVE cases", "Failures"]
    assert texts(page, "h2") == [*sections, "Warnings", "Provenance"]
    for link, heading in zip(every(page, "nav a"), texts(page, "h2"), strict=True):
        assert texts(page, f"{link.get_dom_attribute('href')} h2") == [heading]
    assert texts(page, ".view .findings strong")[0] == HOSTILE
    assert "The machine was busy" in texts(page, "#warnings")[0]


def test_one_comparison_is_shown_at_a_time(page):
    def shown_time():
        (view,) = (view for view in every(page, ".view") if view.is_displayed())
        return texts(view, "tbody td.figure")[0].split()[0]

    assert shown_time() == "2.00×"
    Select(every(page, "select")[0]).select_by_visible_text("t")
    assert shown_time() == "5.00×"


def test_names_and_logs_stay_text(page):
    assert len(every(page, "script")) == 1
    assert not every(page, "[onerror]")
    assert HOSTILE in texts(page, "#topic-2 thead button")
    assert HOSTILE in texts(page, "#topic-2 tbody th")
    every(page, "#failures summary")[0].click()
    assert texts(page, "#failures summary small") == [HOSTILE]
    assert texts(page, "#failures pre") == [f"first\n</pre>{HOSTILE}"]


def test_tables_sort_by_number_with_mouse_and_keyboard(page):
    table = every(page, "#topic-2 table")[0]
    heading, button = every(table, "thead th")[-1], every(table, "thead button")[-1]
    steps = [
        (button.click, "ascending", ["a", HOSTILE, "b", "c"]),  # c failed, so it is last
        (lambda: button.send_keys(Keys.ENTER), "descending", ["b", HOSTILE, "a", "c"]),
        (lambda: button.send_keys(Keys.SPACE), None, ["a", "b", "c", HOSTILE]),
    ]
    for act, state, order in steps:
        act()
        assert (heading.get_dom_attribute("aria-sort"), texts(table, "tbody th")) == (state, order)
        assert texts(table, "tr > :first-child")[-1] == "geomean"
    button.send_keys(Keys.SHIFT, Keys.TAB * 3)
    page.switch_to.active_element.send_keys(Keys.ENTER)
    assert texts(table, "tbody th") == [HOSTILE, "a", "b", "c"]


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_never_scrolls_sideways(page, width):
    resize(page, width)
    page.execute_script("document.querySelectorAll('details').forEach(d => d.open = true)")
    root = every(page, "html")[0]
    assert root.get_property("scrollWidth") == root.get_property("clientWidth")
    # The column of names stays put, so it must leave room for the figures.
    assert every(page, "#topic-2 tbody th")[0].size["width"] < width / 2


@pytest.mark.full
def test_a_large_table_keeps_its_headings_in_view(browser, record):
    costs = {f"allocator{number}": (1 + number / 10, 2) for number in range(11)}
    folder = record.cost(costs, [f"benchmark{number}" for number in range(40)])
    resize(browser, 900)
    browser.get(write_page(record.root / "large.html", folder).as_uri())
    table = every(browser, "#topic-2 table")[0]
    offsets = browser.execute_script(
        """const table = arguments[0], frame = table.parentElement;
        frame.scrollTo(1e5, 1e5);
        const edge = (element, side) =>
          element.getBoundingClientRect()[side] - frame.getBoundingClientRect()[side];
        return [frame.scrollTop, frame.scrollLeft, edge(table.tHead, "top"),
                edge(table.rows[40].cells[0], "left")]""",
        table,
    )
    assert min(offsets[:2]) > 100
    assert offsets[2:] == pytest.approx([0, 0], abs=2)


def test_a_real_mix_of_folders_makes_one_page(allocbench, browser):
    allocbench("check", "-a", "example", "-b", "calloc_zeroes", "--out", "check")
    allocbench("protect", "-a", "example", "-b", "double_free", "--trials", 2, "--out", "protect")
    command = ("--repeat", 2, "--out", "run", "--", shutil.which("ls"), "/")
    allocbench("run", "-a", "example", *command)
    allocbench("report", "check", "protect", "run", "-o", "page.html")
    browser.get((allocbench.cwd / "page.html").as_uri())
    assert texts(browser, "h2")[1:4] == ["Cost", "Protection", "Correctness"]
    rows = {row.split()[0]: row for row in texts(browser, ".view tbody tr")}
    assert rows.keys() == {"glibc", "example"}
    assert all("no fault" in row and "not ranked" not in row for row in rows.values())
    assert browser.get_log("browser") == []
