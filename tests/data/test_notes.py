import errno
import shlex
import tempfile
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import run_command
from textrisk_tf import DataWarning, InputError, load, read_table
from textrisk_tf.data import ReadOptions, join_notes, table_reader
from textrisk_tf.data.notes import join, store
from textrisk_tf.errors import TextRiskError

pytestmark = pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
NEW_YEAR = datetime(2024, 1, 1)


def run_join(claims, notes, **cutoffs):
    return join_notes(claims, notes, key="claim", text="note", date="written", **cutoffs)


def make_notes(*records):
    return pd.DataFrame(records, columns=["claim", "written", "note"])


@pytest.fixture(scope="module")
def tables():
    generator = np.random.default_rng(0)
    claims = pd.DataFrame({"claim": [f"{number:03d}" for number in generator.permutation(60)]})
    claims["reported"] = NEW_YEAR + pd.to_timedelta(generator.integers(100 * 24, size=60), "h")
    claims["paid"] = generator.poisson(3, 60)
    sampled_claims = claims[:55].sample(300, replace=True, random_state=0)
    written = sampled_claims["reported"] + pd.to_timedelta(generator.integers(40 * 4, size=300) * 6, "h")
    notes = make_notes(
        *zip(sampled_claims["claim"], written, (f"Note {number}." for number in range(300)), strict=True)
    )
    return claims, pd.concat([notes, make_notes(("999", NEW_YEAR, "Lost."))], ignore_index=True)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_join_by_age_matches_reference_loop(tables, monkeypatch, is_chunked):
    if is_chunked:
        monkeypatch.setattr(table_reader, "CHUNK_ROWS", 17)
        monkeypatch.setattr(join, "_MAX_CHUNK_CHARACTERS", 100)
    claims, notes = tables
    expected = []
    ages = [0, 10, 60]
    end_date = notes["written"].max().date()
    for claim in claims.itertuples(index=False):
        reached_ages = [age for age in ages if claim.reported.date() + timedelta(age) <= end_date]
        for age in reached_ages:
            is_included = (notes["claim"] == claim.claim) & (
                notes["written"].dt.date <= claim.reported.date() + timedelta(age)
            )
            texts = notes[is_included].sort_values("written", kind="stable")["note"]
            expected.append((*claim, "\n".join(texts), len(texts), age, 1 / len(reached_ages)))
    expected = pd.DataFrame(expected, columns=[*claims, "note", "note_count", "age_days", "claim_weight"])
    too_young_count = 60 - (expected["age_days"] == 60).sum()
    message = f"1 note matched no claim, first data row 301; {too_young_count} claims got no row for"
    with pytest.warns(DataWarning, match=message):
        joined = run_join(claims, notes, start="reported", ages=[60, 0, 10, 10])
    pd.testing.assert_frame_equal(joined, expected)
    assert joined.attrs["note_counts"]["too_young"] == {60: too_young_count} != {60: 0}
    assert joined.attrs["note_counts"]["rows_without_notes"] == (expected["note_count"] == 0).sum() > 0


def make_notes_strategy(first_minute, last_minute):
    """Return a strategy for lists of (claim, minutes after the end of the claim's cut-off day, text)."""
    minutes = st.sampled_from([first_minute, last_minute]) | st.integers(first_minute, last_minute)
    return st.lists(st.tuples(st.integers(0, 3), minutes, st.text(max_size=8)), max_size=6)


@settings(max_examples=15)
@given(
    make_notes_strategy(-9000, -1),
    make_notes_strategy(0, 9000),
    make_notes_strategy(0, 9000),
    st.integers(0, 5),
    st.data(),
)
def test_notes_after_the_cutoff_do_not_affect_the_result(early, late, changed, age, data):
    starts = [NEW_YEAR + timedelta(3 * claim) for claim in range(4)]
    claims = pd.DataFrame({"claim": range(4), "reported": starts, "seen": [day + timedelta(age) for day in starts]})
    cutoff = data.draw(st.sampled_from([{"as_of": "seen"}, {"start": "reported", "ages": [age]}]))
    zone = data.draw(st.sampled_from(["", "Z", "+09:00", "-08:00"]))

    def join_with(late_notes):
        notes = [*early, (9, 99_999, "The notes end well after every cut-off.")]
        for note in late_notes:
            notes.insert(data.draw(st.integers(0, len(notes))), note)
        records = [
            (claim, (NEW_YEAR + timedelta(3 * claim + age + 1, minutes=minutes)).isoformat() + zone, text)
            for claim, minutes, text in notes
        ]
        return run_join(claims, make_notes(*records), **cutoff)

    joined = join_with(late)
    pd.testing.assert_frame_equal(joined, join_with(changed))
    assert joined["note_count"].sum() == len(early)


@pytest.mark.parametrize("as_of", ["2024-01-31", "31/01/2024", date(2024, 1, 31), pd.Timestamp("2024-01-31 08:00")])
def test_as_of_date_includes_whole_day_and_keeps_all_claims(as_of):
    notes = make_notes(
        ("a", "2024-02-01 00:00", "late"),
        ("a", "2024-01-31 23:59:59.9999999", "last"),
        ("a", "2024-01-05", None),
        ("a", "2023-12-01", " first "),
    )
    claims = {"claim": ["a", "b"], "reported": ["2024-01-01", "2024-02-02"]}
    joined = run_join(claims, notes, as_of=as_of, start="reported")
    assert joined.to_dict("list") == claims | {"note": ["first\nlast", ""], "note_count": [3, 0], "age_days": [30, -2]}
    assert joined.attrs["note_counts"]["rows_before_start"] == 1


@pytest.mark.parametrize("is_typed", [False, True])
def test_note_day_uses_its_local_time_zone(is_typed):
    written = ["2024-02-01T08:00+09:00", "2024-01-31T09:00+09:00", "2024-01-31T08:00+09:00"]
    notes = {"claim": [1] * 3, "written": pd.to_datetime(written) if is_typed else written, "note": list("cba")}
    assert run_join({"claim": [1]}, notes, as_of="2024-01-31")["note"][0] == "a\nb"


def test_notes_from_different_time_zones_are_sorted_by_instant():
    notes = make_notes((1, "2024-01-31 09:00 -08:00", "second"), (1, "2024-01-31 11:00 -05:00", "first"))
    assert run_join({"claim": [1]}, notes, as_of="2024-01-31")["note"][0] == "first\nsecond"


@pytest.mark.parametrize("zone", ["Australia/Sydney", "America/Santiago", "Asia/Kolkata"])
@pytest.mark.parametrize("dtype", ["pandas", "arrow"])
def test_zoned_notes_are_compared_in_the_time_zone_of_the_start(zone, dtype):
    """Sydney and Santiago end daylight saving time between the two ages."""
    start = pd.Timestamp("2024-04-04 09:00", tz=zone)
    written = pd.date_range("2024-04-03", periods=400, freq="30min", tz="UTC")
    claims = pd.DataFrame({"claim": [1], "reported": [start]})
    notes = pd.DataFrame({"claim": 1, "written": written.tz_convert("Pacific/Honolulu"), "note": "a"})
    joined = run_join(pl.from_pandas(claims) if dtype == "arrow" else claims, notes, start="reported", ages=[0, 2, 4])
    local_dates = written.tz_convert(zone).date
    assert joined["note_count"].tolist() == [(local_dates <= start.date() + timedelta(age)).sum() for age in (0, 2, 4)]


@pytest.mark.parametrize(
    "as_of", ["2024-01-31 08:00 EST", "2024-01-31T08:00-05:00", pd.Timestamp("2024-01-31", tz="America/New_York")]
)
def test_cutoff_day_ends_at_midnight_in_the_cutoff_time_zone(as_of):
    notes = make_notes(
        (1, "2024-02-01T04:59:59.9999999Z", "included"),
        (1, "2024-02-01 06:00 CET", "midnight"),
        (1, "2024-01-31 21:00 PST", "midnight"),
        (1, "2024-01-31 23:00", "no zone"),
    )
    assert run_join({"claim": [1]}, notes, as_of=as_of)["note"][0] == "no zone\nincluded"


@pytest.mark.parametrize("cutoffs", [{"as_of": "2024-02-01"}, {"ages": [0]}])
def test_notes_long_before_the_start_are_excluded_and_counted(cutoffs):
    notes = make_notes(*((1, NEW_YEAR - timedelta(days), str(days)) for days in (0, 181, 180, 3650)))
    with pytest.warns(DataWarning, match="left out 2 notes dated more than 180 days before.*first data row 2"):
        joined = run_join({"claim": [1], "reported": [NEW_YEAR]}, notes, start="reported", **cutoffs)
    assert joined[["note", "note_count"]].values.tolist() == [["180\n0", 2]]


def test_sentinel_candidate_near_other_dates_is_valid():
    notes = make_notes((1, "1999-12-20", "a"), (1, "2000-01-01", "b"))
    assert run_join({"claim": [1]}, notes, as_of="2099-12-31")["note"][0] == "a\nb"


@pytest.mark.parametrize(
    ("claim_keys", "note_keys", "expected_texts", "ambiguous_count"),
    [
        (["7.1", "7.10"], ["7.10", "7.1"], ["b", "a"], 0),
        (["aB", "Ab"], ["Ab", "aB", "AB"], ["b", "a"], 1),
        (["1", "true"], ["true", "1"], ["b", "a"], 0),
        (["7.1"], ["7.10", "7.1"], ["b"], 1),
        (["AB"], ["aB", "Ab"], [""], 2),
        (["7.1", "7.10", "7.2"], ["7.1", "7.20"], ["a", "", ""], 1),
        (["AB", "CD"], ["AB", "AB  ", "cd"], ["a\nb", "c"], 0),
    ],
)
def test_distinct_keys_stay_distinct(claim_keys, note_keys, expected_texts, ambiguous_count):
    notes = pd.DataFrame({"claim": note_keys, "written": NEW_YEAR, "note": list("abc"[: len(note_keys)])})
    joined = run_join({"claim": claim_keys}, notes, as_of=NEW_YEAR)
    assert joined["note"].tolist() == expected_texts
    assert joined.attrs["note_counts"]["notes_with_ambiguous_key"] == ambiguous_count


def test_total_text_size_may_exceed_the_duckdb_memory_limit(monkeypatch):
    monkeypatch.setitem(store._DUCKDB_CONFIG, "memory_limit", "40MB")
    texts = [f"{index}é" + "x" * 60_000 for index in range(800)]
    notes = pd.DataFrame({"claim": np.arange(800)[::-1], "written": NEW_YEAR, "note": texts})
    assert run_join({"claim": range(800)}, notes, as_of=NEW_YEAR)["note"].tolist() == texts[::-1]


def test_memory_and_disk_errors_name_their_cause(monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    notes = make_notes((1, NEW_YEAR, "a"))
    with monkeypatch.context() as patch:
        patch.setitem(store._DUCKDB_CONFIG, "memory_limit", "100kB")
        with pytest.raises(TextRiskError, match="ran out of memory"):
            run_join({"claim": [1]}, notes, as_of=NEW_YEAR)
    monkeypatch.setattr(store.NoteStore, "_write_texts", raise_disk_full)
    with pytest.raises(TextRiskError, match="No space left.*TMPDIR"):
        run_join({"claim": [1]}, notes, as_of=NEW_YEAR)


def test_weights_of_a_repeated_claim_sum_to_one():
    claims = {"claim": [1, 2, 1], "valued": ["2024-03-31", "2024-03-31", "2023-12-31"]}
    joined = run_join(claims, make_notes((1, "2023-12-31", "a"), (1, "2024-01-01", "b")), as_of="Valued")
    assert joined[["note", "claim_weight"]].values.tolist() == [["a\nb", 0.5], ["", 1], ["a", 0.5]]


def test_notes_end_overrides_last_note_date():
    claims = {"claim": [1], "reported": ["2024-01-01"]}
    notes = make_notes((1, "2124-01-05", "a"))
    with pytest.warns(DataWarning, match="in the future, on 2124-01-05"):
        assert len(run_join(claims, notes, start="reported", ages=[7, 30])) == 2
    assert len(run_join(claims, notes, start="reported", ages=[7, 30], notes_end="2024-01-08")) == 1


@pytest.mark.parametrize(
    ("claim_keys", "note_keys"),
    [
        ([7, 8], ["7", "8.0"]),
        (["7", "8"], [7.0, 8.0]),
        (["007", "7"], ["007 ", 7]),
        (["AB-1", "é'; DROP TABLE claims; --"], pd.Categorical([" ab-1", "É'; drop table claims; --"])),
        (["1152921504606846977", "1152921504606846976"], pd.array([2**60 + 1, 2**60, None], "int64[pyarrow]")),
    ],
)
def test_keys_match_across_dtypes(claim_keys, note_keys):
    notes = pd.DataFrame({"claim": note_keys, "written": NEW_YEAR, "note": list("abc"[: len(note_keys)])})
    joined = run_join(pl.DataFrame({"claim": claim_keys}), notes, as_of=NEW_YEAR)
    assert (joined["claim"].tolist(), joined["note"].tolist()) == (claim_keys, ["a", "b"])


def test_keys_without_leading_zeros_warn_and_do_not_match():
    with pytest.warns(DataWarning, match="1 of those would match but for leading zeros"):
        joined = run_join(
            {"claim": ["007", "100"]}, make_notes((7, NEW_YEAR, "a"), (100, NEW_YEAR, "b")), as_of=NEW_YEAR
        )
    assert joined["note"].tolist() == ["", "b"]


@pytest.mark.parametrize(
    ("claims", "notes", "cutoffs", "message"),
    [
        (
            {},
            {"written": ["2024-01-01", "", None]},
            {},
            "notes: Column 'written' must have a date.*2 invalid.*data row 2",
        ),
        ({}, {"written": ["2024-01-01", "2024-01-01", "secret"]}, {}, "must hold dates.*first data row 3"),
        ({}, {"written": ["2024-01-01", "Jan-24", "2024-01"]}, {}, "must name a day.*first data row 2"),
        ({}, {"written": "01/02/2024"}, {}, "day or the month first.*--dates"),
        ({}, {"claim": [1.0, 2.0**60, 1.0]}, {}, "too long for its floating-point type.*row 2"),
        ({"claim": ["a", "b", "a "]}, {}, {}, "claims: Column 'claim' must name each claim once.*row 3"),
        ({"claim": ["a", " ", None]}, {}, {}, "must name the claim in every row: found 2 invalid rows.*row 2"),
        (
            {"reported": [NEW_YEAR, None, None]},
            {},
            {},
            "'reported' must have a date in every row: found 2 invalid rows",
        ),
        ({}, {"written": ["2024-01-01", "1/1/1900", "1969-12-31 19:00"]}, {}, "notes: .*sentinel.*2 invalid.*row 2"),
        ({}, {"written": pd.to_datetime(["2024-01-01", "2024-01-01", "2099-12-31"])}, {}, "notes: .*sentinel.*row 3"),
        ({}, {"written": np.array(["2024", "9999-12-31", "2024"], "datetime64[s]")}, {}, "1800 to 2199.*row 2"),
        ({}, {"written": "1970-01-01"}, {"start": None, "ages": [], "as_of": NEW_YEAR}, "sentinel.*3 invalid"),
        ({"reported": [NEW_YEAR, NEW_YEAR, datetime(1960, 1, 1)]}, {}, {}, "claims: .*'reported'.*sentinel.*row 3"),
        ({"closed": "2099-12-31"}, {}, {"ages": [], "as_of": "closed"}, "claims: .*'closed'.*sentinel"),
        ({}, {"written": "2024-01-01 10:00 IST"}, {}, "ambiguous time zone abbreviation.*UTC offset"),
        ({"claim": ["1.1", "1.10", "2"]}, {"claim": [2, 1.1, 2]}, {}, "notes: .*floating-point keys.*row 2"),
        ({"claim": [2, 3, 1.1]}, {"claim": ["1.1", "1.10", "2"]}, {}, "claims: .*floating-point keys.*row 3"),
        ({"Note": "secret"}, {}, {}, "already a column 'note'"),
        ({}, {}, {"ages": [400]}, "No claim is 400 days old when the notes end on 2024-01-01"),
        ({}, {}, {"ages": [-1]}, "whole number of days"),
        ({}, {}, {"ages": [1.5]}, "whole number of days"),
        ({}, {}, {"ages": []}, "one kind of cut-off"),
        ({}, {}, {"as_of": NEW_YEAR}, "one kind of cut-off"),
        ({}, {}, {"start": None}, "--start"),
        ({}, {}, {"notes_end": "soon"}, "must be a day"),
        ({}, {}, {"ages": [], "as_of": "reportd"}, "neither a column nor a day.*Did you mean 'reported'"),
        ({}, {}, {"ages": [], "as_of": "2024-12"}, "neither a column nor a day"),
        ({}, {}, {"ages": [], "as_of": "01/02/2024"}, "day or the month first"),
    ],
)
def test_invalid_input_error_omits_note_text(monkeypatch, tmp_path, claims, notes, cutoffs, message):
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 2)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    claims = pd.DataFrame({"claim": [1, 2, 3], "reported": NEW_YEAR} | claims)
    notes = pd.DataFrame({"claim": [1, 2, 3], "written": NEW_YEAR, "note": "secret"} | notes)
    with pytest.raises(InputError, match=message) as error:
        run_join(claims, notes, **{"start": "reported", "ages": [0]} | cutoffs)
    assert "secret" not in str(error.value)
    assert not list(tmp_path.iterdir())


def test_late_chunk_determines_date_order(monkeypatch, tmp_path):
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 1)
    days = ["01/02/2024", "02/01/2024", "03/01/2024", "13/01/2024", "14/01/2024"]
    make_notes(*zip([1] * 5, days, "eabcd", strict=True)).to_csv(tmp_path / "notes.csv", index=False)
    assert run_join({"claim": [1]}, tmp_path / "notes.csv", as_of="2024-01-31")["note"][0] == "a\nb\nc\nd"


def test_date_order_is_configurable_per_table():
    options = {"options": ReadOptions(dates="dmy"), "notes_options": ReadOptions(dates="mdy")}
    notes = make_notes((1, "02/01/2024", "1 February"), (1, "02/02/2024", "2 February"))
    assert run_join({"claim": [1]}, notes, as_of="01/02/2024", **options)["note"][0] == "1 February"


def test_notes_command_joins_csv_to_workbook_and_prints_valid_fit_command(tables, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    claims, notes = tables
    claims.assign(reserve=1.5).to_csv("claims.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    notes.rename(columns=str.upper).to_excel("notes.xlsx", index=False, startrow=2)
    command = "notes claims.csv notes.xlsx --key claim --text note --date written --start reported --age 10 60 --out"
    assert run_command(*command.split(), "notes.xlsx") == 1
    assert run_command(*command.split(), "by age.csv") == 0
    captured = capsys.readouterr()
    actual = read_table("by age.csv")
    assert "1 note matched no claim" in captured.err
    expected = run_join(claims, notes, start="reported", ages=[10, 60])
    assert actual[["claim", "note"]].to_dict("list") == expected[["claim", "note"]].to_dict("list")
    assert set(actual["reserve"]) == {"1,5"}
    fit_command = shlex.split(captured.out.splitlines()[-1].replace("TARGET", "paid"))
    assert run_command(*fit_command[1:], "--model", "glm", "--component", "linear", "ngrams") == 0
    model = load("model.keras")
    assert (model.group, model.weight, model.numeric) == ("claim", "claim_weight", ["note_count", "age_days"])
