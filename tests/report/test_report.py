import base64
import itertools
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from tests.support import STORED_MODELS_DIRECTORY, run_command
from textrisk_tf import GLMRegressor, InputError, load
from textrisk_tf.data import simulate_claims, write_table
from textrisk_tf.display import chart
from textrisk_tf.display.number_formatting import format_number
from textrisk_tf.evaluation import backtest
from textrisk_tf.explain.word_attention import has_network_attention
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.report import plot_predictors, plot_relativities, write_report

SCRIPT = "<script>document.title='ran'</script><img src=x>"


def test_report_has_ordered_sections_and_no_claim_text_by_default(model, new_claims, tmp_path, monkeypatch):
    # Laying out the figures takes most of the time, and other tests do it.
    monkeypatch.setattr(chart.Chart, "savefig", lambda *_, **__: None)
    against = {"tariff": {"claims": "true_rate"}}
    options = {"threshold": {"cost": 20}, "purpose": "To <set> reserves."}
    write_report(
        model,
        new_claims.assign(year=2020 + new_claims.index % 3),
        tmp_path / "report.html",
        against,
        time="year",
        **options,
    )
    page = (tmp_path / "report.html").read_text()
    first_page, other_pages = (re.findall("<h2>(.*)</h2>", section) for section in page.split("<main>"))
    assert (first_page[0], first_page[2], first_page[-1]) == ("Purpose", "Verdict", "Sign-off")
    assert {"Comparison", "Calibration", "Largest claims and misses", "Triage", "Terms", "Relativities"} < set(
        other_pages
    )
    assert ("Whether attention shows" in page) != isinstance(model, GLMRegressor)
    assert "To &lt;set&gt; reserves." in page
    assert "“year” from 2020 to 2022" in page
    assert not any(note[:40] in re.sub("<.*?>", "", page) for note in new_claims["note"])
    assert all(source.startswith("data:") for source in re.findall('(?:src|href)="(.*?)"', page))


@pytest.mark.parametrize(
    "settings", [{"covariates": ["Région"], "family": "binomial"}, {"text": "note", "family": "gaussian"}]
)
@pytest.mark.parametrize("row_count", [3, 100])
def test_report_supports_other_links_and_small_tables(claims, new_claims, settings, row_count, tmp_path):
    model = GLMRegressor(**settings, verbose=False).fit(claims[:500], (claims["claims"][:500] > 1).rename("large"))
    evaluation = write_report(
        model, new_claims[:row_count], tmp_path / "report.html", examples=1, y=new_claims["claims"][:row_count] > 1
    )
    assert f"large: {evaluation.targets['large'].verdict.word}" in (tmp_path / "report.html").read_text()


def test_large_amounts_have_no_scientific_notation(claims, tmp_path):
    frame = claims.assign(cost=claims["cost"] * 1e5)
    model = GLMRegressor(covariates=["Région"], family="gamma", verbose=False).fit(frame[:500], "cost")
    write_report(model, frame[500:], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    # Matplotlib writes each of a figure's texts as a comment.
    figures = [base64.b64decode(encoded).decode() for encoded in re.findall('base64,(.*?)"', page)]
    visible_text = re.sub("<.*?>", " ", page) + " ".join(re.findall("<!-- (.*?) -->", "".join(figures)))
    assert f"{frame['cost'][500:].max():,.0f}" in visible_text
    assert "Mean cost" in visible_text
    assert not re.search(r"\de[-+]\d|\b1e\d\b|10\^", visible_text)
    assert [format_number(value) for value in (10450.2, 999.97, 0.00001234, -0.0, np.nan)] == [
        "10,450",
        "1,000",
        "0.00001234",
        "0",
        "–",
    ]


@pytest.mark.parametrize("max_multiplier", [1.01, 1.6, 8, 300, 1e6])
def test_multiplier_tick_labels_do_not_overlap(max_multiplier):
    multipliers = np.array([1 / max_multiplier, max_multiplier])
    terms = {"term": ["a rather long phrase indeed", "b"], "low": multipliers / 1.01, "high": [1, np.inf]}
    figure = plot_predictors(pd.DataFrame(terms | {"multiplier": multipliers}))
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) >= 2
    assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


@pytest.mark.parametrize("scale", [1e-5, 1, 1e7])
def test_tick_labels_of_a_narrow_linear_axis_do_not_overlap(scale):
    levels = ["a rather long level name indeed", "b"]
    table = pd.DataFrame({"covariate": "x", "level": levels, "relativity": [-1.1 * scale, 1.3 * scale], "exposure": 1})
    figure = plot_relativities(table, is_additive=True)
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert boxes
    assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


@pytest.fixture
def render_page(tmp_path, monkeypatch):
    monkeypatch.setattr(chart.Chart, "savefig", lambda *_, **__: None)

    def render(model, frame, **options):
        write_report(model, frame, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text()

    return render


def test_attention_counts_only_with_an_active_network(get_fitted_model, new_claims, monkeypatch):
    model = get_fitted_model("auto")
    assert has_network_attention(ScoredTable(model, new_claims))
    predictor = model.model_.predictor
    other_components = [pair for pair in predictor.get_active_components() if pair[0].name != "han"]
    monkeypatch.setattr(type(predictor), "get_active_components", lambda _: other_components)
    assert not has_network_attention(ScoredTable(model, new_claims))


def test_report_omits_unused_text_and_unflagged_drift(get_fitted_model, new_claims, render_page, monkeypatch):
    model = get_fitted_model("glm")
    monkeypatch.setitem(model.card_["texts"]["note"], "unused_for", ["claims", "cost"])
    page = render_page(model, new_claims.assign(**{"Région": "moon"}))
    assert "the text of" not in page
    assert "<h2>Terms</h2>" not in page
    assert "<td>share of unseen levels in Région</td>" in page
    assert "share of empty texts" not in page
    assert page.count(model.fingerprint_) == 2


def test_command_includes_a_backtest_from_a_file(claims, tmp_path, monkeypatch, render_page, capsys):
    monkeypatch.chdir(tmp_path)
    frame = claims.assign(year=2020 + claims.index % 3)
    model = GLMRegressor(exposure="years", verbose=False)
    table = backtest(model, frame, "claims", time="year", n_splits=2)
    write_table(table, "backtest.csv")
    model.fit(frame[:500], "claims").save("model.keras")
    frame[500:].to_csv("new.csv", index=False)
    assert run_command("report", "model.keras", "new.csv", "--backtest", "backtest.csv", "--out", "command.html") == 0
    page = (tmp_path / "command.html").read_text()
    assert page == render_page(model, frame[500:], backtest=table)
    assert f"of 2 periods, with actual over expected of {table['ratio'].min():.2f}" in page
    assert "beat the null model in" in page
    assert run_command("report", "model.keras", "new.csv", "--backtest", "new.csv", "--out", "command.html") == 1
    assert "no column 'period' in --backtest" in capsys.readouterr().err
    with pytest.raises(InputError, match="no row for the model's targets"):
        render_page(model, frame[500:], backtest=table.assign(target="cost"))


@pytest.mark.filterwarnings("error:Glyph")
def test_label_without_font_is_replaced_by_number(monkeypatch):
    table = pd.DataFrame({"term": ["墜落", "roof"], "multiplier": 2.0, "low": 1.5, "high": 3.0})
    plot_predictors(table).draw_without_rendering()
    monkeypatch.setattr(chart, "find_font_families", lambda text: [] if text.isascii() else None)
    figure = plot_predictors(table)
    figure.draw_without_rendering()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["[1]", "roof"]
    assert figure.key == {"墜落": "[1]"}


def test_report_supports_older_model_format(tmp_path):
    model = load(STORED_MODELS_DIRECTORY / "1" / "glm.keras")
    write_report(model, simulate_claims(150, seed=3), tmp_path / "report.html", examples=1)
    assert "The covariates alone remove" in (tmp_path / "report.html").read_text()


def test_user_text_is_escaped_in_chromium(claims, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs Chromium on the PATH")
    frame = claims.assign(
        note=claims["note"] + SCRIPT, **{SCRIPT: claims["claims"], r"$\x$": SCRIPT + claims["Région"]}
    )
    model = GLMRegressor(text="note", covariates=[r"$\x$"], verbose=False).fit(frame[:500], SCRIPT)
    write_report(model, frame[500:], tmp_path / "report.html", {SCRIPT: "true_rate"}, examples=2, purpose=SCRIPT)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    root_flags = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *flags.split(),
        *root_flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "report.html").as_uri(),
    ]
    # Chromium has its own memory allocator, and CI preloads another.
    environment = os.environ | {"LD_PRELOAD": ""}
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment).stdout
    assert "<title>Model report: &lt;script&gt;" in page
    assert "Effect: red words" in page
    assert "<script" not in page
    assert '<img src="x"' not in page
