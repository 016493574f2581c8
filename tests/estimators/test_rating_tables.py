"""A workbook of rating tables reproduces `predict`, or says how closely it does."""

from string import ascii_lowercase

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from tests.estimators.workbook_engine import predict_from_workbook, read_workbook
from tests.support import STORED_MODELS_DIRECTORY, run_command
from textrisk_tf import DataWarning, GLMRegressor, InputError, TextRiskRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")

COVARIATES = ["speed", "region", "garage", "year", "sold"]
PERIL_EFFECTS = {"fire": 1.0, "fires": 1.0, "firearm": 1.0, "hail": 0.0, "glass": -0.7, "no fault found": -0.3}


def simulate_policies(row_count=500):
    generator = np.random.default_rng(0)
    perils = generator.choice(list(PERIL_EFFECTS), row_count)
    fillers = generator.choice(["w" + letter for letter in ascii_lowercase], (row_count, 3))
    frame = pd.DataFrame(
        {
            "note": [" ".join([*words, peril]) for peril, words in zip(perils, fillers, strict=True)],
            "remark": [" ".join(words) for words in generator.choice(["roof", "door", "wall", "pipe"], (row_count, 4))],
            "speed": np.where(generator.random(row_count) < 0.1, np.nan, generator.normal(50, 10, row_count).round()),
            "region": generator.choice(np.array(["city", "coast", "=1+1", None], object), row_count),
            "garage": ["NA" if index % 9 == 0 else f"g{index % 101}" for index in range(row_count)],
            "year": generator.integers(2015, 2025, row_count),
            "sold": pd.Timestamp("2018-01-01") + pd.to_timedelta(generator.integers(2000, size=row_count), "D"),
            "years": generator.uniform(0.5, 2, row_count),
            "tariff": generator.normal(0, 0.1, row_count),
        }
    )
    eta = pd.Series(perils).map(PERIL_EFFECTS) + 0.5 * (frame["region"] == "coast") + 0.06 * (frame["year"] - 2020)
    eta += 0.02 * (frame["speed"].fillna(60) - 50) + 0.5 * frame["remark"].str.count("roof")
    return frame.assign(
        claims=generator.poisson(np.exp(eta) * frame["years"]),
        cost=generator.gamma(5, 100 * np.exp(eta)),
        is_large=(generator.random(row_count) < 1 / (1 + np.exp(1 - 2 * eta))).astype(int),
        margin=generator.normal(10 + eta, 0.5),
    )


POLICIES = simulate_policies()


@pytest.fixture(scope="module")
def new_policies():
    """Rows with missing, unseen, impossible and extreme values, and with unknown, repeated and many words."""
    frame = POLICIES[:40].copy()
    frame["year"] = [np.nan, 9999, 1800, *range(2001, 2038)]
    frame.loc[:5, "speed"] = [np.nan, -20, 0, 49.5, 50, 200]
    frame.loc[6:8, "region"] = [None, "moon", "(others)"]
    frame.loc[9:10, "garage"] = [None, "g999"]
    frame.loc[11:16, "sold"] = pd.to_datetime(
        [None, "1900-01-01", "1900-01-03", "2010-05-05", "2018-01-01", "2031-01-01"]
    )
    frame.loc[17, "years"] = 0.0
    # The text pipeline marks negation and drops a repeated passage, which splitting into words does not reproduce.
    frame["note"] = frame["note"].str.replace("no fault found", "hail")
    frame["remark"] = frame["remark"].map(lambda remark: " ".join(dict.fromkeys(remark.split())))
    frame.loc[18:22, "note"] = [
        None,
        "Hail, wa; hail wb HAIL.",
        "hail firefighter wb firefighter",
        "fiberglass",
        "fire wa fires wb firearm wc fire wd fires we firearm wf fire wg fires wh firearm",
    ]
    frame.loc[22, "remark"] = "roof wall roof door roof pipe roof"
    return frame


@pytest.fixture(scope="module")
def glm():
    estimator = GLMRegressor(
        text=["note", "remark"],
        covariates=COVARIATES,
        family=["poisson", "gamma"],
        exposure="years",
        offset="tariff",
        verbose=False,
    )
    return estimator.fit(POLICIES, ["claims", "cost"])


def assert_workbook_matches(model, frame, tmp_path, **options):
    tables = model.rating_tables()
    tables.save(tmp_path / "tariff.xlsx")
    predictions = predict_from_workbook(tmp_path / "tariff.xlsx", frame, **options)
    np.testing.assert_allclose(predictions, model.predict(frame).reshape(len(frame), -1), rtol=1e-6, equal_nan=False)
    assert tables["base"]["is_exact"].all()
    return tables


def test_workbook_reproduces_log_counts_subwords_and_bounds(glm, new_policies, tmp_path):
    tables = assert_workbook_matches(glm, new_policies, tmp_path)
    assert list(tables) == ["base", "speed", "year", "sold", "region", "garage", "note", "remark"]
    assert not tables.contents["is_normalized"].dropna().any()
    assert tables["note"].query("kind == 'subword' and term == 'fire'")["coefficient"].any()
    tables["base"]["max_text_effect"] = np.nan
    tables.save(tmp_path / "unbounded.xlsx")
    unbounded = predict_from_workbook(tmp_path / "unbounded.xlsx", new_policies)
    assert (unbounded[22] > 1.1 * glm.predict(new_policies)[22]).any()


def test_workbook_reproduces_negation_and_typing_errors_from_tokens(glm, tmp_path):
    notes = ["glass without fault found", "wa no-fault", "glsas wa", "Mr Novak saw a fire"]
    frame = POLICIES[:40].assign(note=[*notes, *POLICIES["note"][4:40]])
    assert_workbook_matches(glm, frame, tmp_path, tokenize=glm.tokenize)


@pytest.mark.parametrize(
    ("estimator", "targets"),
    [
        (
            GLMRegressor(
                text="note",
                covariates=["region"],
                trend="sold",
                family=["binomial", "gaussian"],
                penalty=0.001,
                ngrams=3,
            ),
            ["is_large", "margin"],
        ),
        (GLMRegressor(text="note", covariates=["speed", "region"], preset="paper"), "claims"),
        (GLMRegressor(covariates=["speed"], trend="year", family="gamma", large_loss=5000), "cost"),
        (GLMRegressor(exposure="years"), "claims"),
        (TextRiskRegressor(covariates=COVARIATES, components=["linear"]), "claims"),
    ],
    ids=["tfidf and links", "paper", "large losses", "no covariates", "curves"],
)
def test_workbook_reproduces_other_glms(estimator, targets, new_policies, tmp_path):
    assert_workbook_matches(estimator.set_params(verbose=False).fit(POLICIES, targets), new_policies, tmp_path)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_workbook_reproduces_stored_glms(version, tmp_path):
    model = load(STORED_MODELS_DIRECTORY / str(version) / "glm.keras")
    frame = pd.DataFrame(
        {"note": ["scuff", "the van, the icy van", ""], "speed": [30, 95, np.nan], "region": ["city", "moon", "rural"]}
    ).assign(years=1.5)
    assert_workbook_matches(model, frame, tmp_path)
    assert model.rating_tables(frame)["note"].query("term == 'van'")["rows"].eq(1).all()


@pytest.mark.parametrize("has_rows", [False, True])
def test_volumes_count_the_rows_of_each_level_and_band(glm, has_rows):
    tables = glm.rating_tables(POLICIES if has_rows else None)
    regions = tables["region"].query("target == 'claims'").set_index("level")
    by_region = POLICIES.groupby(POLICIES["region"].fillna("(missing)"))["years"]
    assert regions["rows"].to_dict() == by_region.size().to_dict() | {"(others)": 0}
    days = (POLICIES["sold"] - pd.Timestamp(0)).dt.days
    for name, values in {"speed": POLICIES["speed"], "year": POLICIES["year"], "sold": days}.items():
        bands = tables[name].query("target == 'claims' and kind == 'band'").fillna({"low": -np.inf, "high": np.inf})
        expected_counts = [values.between(band.low, band.high, "right").sum() for band in bands.itertuples()]
        assert bands["rows"].tolist() == expected_counts
        assert sum(expected_counts) == values.count()
    if has_rows:
        assert regions["exposure"].drop("(others)").to_dict() == pytest.approx(by_region.sum().to_dict())
        assert tables["note"].query("term == 'hail'")["rows"].iloc[0] == POLICIES["note"].str.contains("hail").sum()


def test_relativities_are_ratios_of_predictions(glm):
    tables = glm.rating_tables()
    base_level = tables["region"].query("relativity == 1")["level"].iloc[0]
    predictions = glm.predict(
        POLICIES.iloc[[0] * 3].assign(region=[base_level, "coast", "coast"], year=[2020, 2020, 2021])
    )
    assert tables["region"].query("level == 'coast'")["relativity"].tolist() == pytest.approx(
        predictions[1] / predictions[0]
    )
    earlier, later = (tables["year"].query(f"low < {year} <= high") for year in (2020, 2021))
    assert later["yearly_relativity"].tolist() == pytest.approx(predictions[2] / predictions[1])
    assert later["reference"].eq(2021).all()
    assert later["relativity"].to_numpy() / earlier["relativity"].to_numpy() == pytest.approx(
        later["yearly_relativity"]
    )


def test_any_column_name_gets_a_sheet_and_no_cell_is_a_formula(tmp_path):
    names = ["base", "Rules", "=speed [km/h]", "x" * 40 + "1", "x" * 40 + "2"]
    generator = np.random.default_rng(0)
    frame = POLICIES[["claims", "region"]].assign(**{name: generator.normal(size=len(POLICIES)) for name in names})
    model = GLMRegressor(covariates=[*names, "region"], verbose=False).fit(frame, "claims")
    tables = assert_workbook_matches(model, frame[:20], tmp_path)
    assert list(tables) == ["base", "base (2)", *names[1:], "region"]
    cells = [cell for sheet in openpyxl.load_workbook(tmp_path / "tariff.xlsx") for row in sheet.rows for cell in row]
    assert {cell.data_type for cell in cells if str(cell.value).startswith("=")} == {"s"}


def test_masked_levels_are_reported_and_not_disclosed():
    frame = POLICIES.assign(region=["Jane Novak", *POLICIES["region"][1:]])
    model = GLMRegressor(covariates=["region"], verbose=False).fit(frame, "claims")
    with pytest.warns(DataWarning, match="'region' lists rare levels under digests"):
        assert "Novak" not in model.rating_tables(frame)["region"].to_csv()


def test_approximation_keeps_the_total_and_states_its_fidelity(get_fitted_model, claims, new_claims, tmp_path):
    model = get_fitted_model("auto")
    with pytest.raises(InputError, match="uses the components.*trees.*give typical rows"):
        model.rating_tables()
    with pytest.raises(InputError, match="at least 100 rows"):
        model.rating_tables(claims[:20])
    tables = model.rating_tables(claims[:500])
    tables.save(tmp_path / "tariff.xlsx")
    approximate = predict_from_workbook(tmp_path / "tariff.xlsx", claims, model.tokenize)
    predicted = model.predict(claims)
    np.testing.assert_allclose(approximate[:500].sum(axis=0), predicted[:500].sum(axis=0), rtol=1e-5)
    scale = (new_claims["years"] * np.exp(new_claims["tariff"])).to_numpy()[:, None]
    etas = (np.log(predicted[500:] / scale), np.log(approximate[500:] / scale))
    shares = r2_score(*etas, sample_weight=new_claims["years"], multioutput="raw_values")
    assert shares.min() > 0.8
    assert tables["base"]["variation_kept"].tolist() == pytest.approx(shares, abs=0.04)
    assert not tables["base"]["is_exact"].any()


def test_command_approximates_a_stored_network(tmp_path, monkeypatch, capsys, claims):
    monkeypatch.chdir(tmp_path)
    claims[:120].rename(columns={"Vitesse (km/h)": "speed", "Région": "region"}).to_csv("rows.csv", index=False)
    assert (
        run_command("tables", STORED_MODELS_DIRECTORY / "1" / "han.keras", "--data", "rows.csv", "--out", "t.xlsx") == 0
    )
    sheets = read_workbook("t.xlsx")
    assert f"They keep {sheets['base']['variation_kept'][0]:.1%}" in capsys.readouterr().out
    assert sheets["region"].groupby("target")["rows"].sum().eq(120).all()


@pytest.mark.parametrize(
    ("model_name", "options", "message"),
    [
        ("classes", "--out tariff.xlsx", "is a classifier"),
        ("glm", "--out tariff.csv", "in .xlsx"),
        ("glm", "--out rows.xlsx --data rows.xlsx", "would change the input"),
        ("glm", "--out tariff.xlsx --data rows.xlsx", "1 row cannot be scored, first data row 2"),
    ],
)
def test_command_refuses_invalid_input(model_name, options, message, tmp_path, monkeypatch, capsys, stored_rows):
    monkeypatch.chdir(tmp_path)
    stored_rows[:2].assign(years=[1.0, -1.0]).to_excel("rows.xlsx", index=False)
    assert run_command("tables", STORED_MODELS_DIRECTORY / "4" / f"{model_name}.keras", *options.split()) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["rows.xlsx"]
