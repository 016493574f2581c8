import tarfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textrisk_tf import InputError
from textrisk_tf.data import nmvccs, read_nmvccs

CASE_XML = """<Case CaseID="0012" NumOfVehicle="2"><NMVCCS>
<Crash><CRASH><KABCOU>K - Killed</KABCOU>
<XML_CASESUMMARY><SUMMARY>V1 &amp; V2 met.</SUMMARY></XML_CASESUMMARY></CRASH></Crash>
<Occupant><OccupantByVehicle>
<OCCUPANT><X><KABCOU>U - Injury, severity unknown</KABCOU></X></OCCUPANT>
<OCCUPANT><X><KABCOU>Unknown if Injured</KABCOU></X></OCCUPANT>
<OCCUPANT><X><KABCOU>O - No injury</KABCOU></X></OCCUPANT>
</OccupantByVehicle></Occupant></NMVCCS></Case>"""


def test_only_occupant_injuries_are_counted(tmp_path):
    (tmp_path / "case.XML").write_text(CASE_XML)
    assert read_nmvccs(tmp_path).to_numpy().tolist() == [["0012", "V1 & V2 met.", 2, 3, 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "not plain"),
        ('<?xml version="1.0" encoding="nonsense"?><a/>', "not plain"),
        ("<a>" * 101 + "</a>" * 101, "deep"),
        ("<html/>", "not an NMVCCS case"),
        (" " * 5001, "larger than"),
    ],
)
def test_invalid_or_oversized_xml_error_names_the_file(content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(nmvccs, "MAX_XML_BYTES", 5000)
    (tmp_path / "case.xml").write_text(content)
    with pytest.raises(InputError, match=f"case.xml.*{message}"):
        read_nmvccs(tmp_path)


@given(st.integers(0, len(CASE_XML)), st.integers(0, 20), st.binary(max_size=6))
def test_corrupted_case_is_read_or_rejected(tmp_path, start, length, inserted_bytes):
    (tmp_path / "case.xml").write_bytes(
        CASE_XML.encode()[:start] + inserted_bytes + CASE_XML.encode()[start + length :]
    )
    try:
        case = read_nmvccs(tmp_path).iloc[0]
    except InputError as error:
        assert "case.xml" in str(error)
    else:
        assert 0 <= case["injured"] <= case["people"] <= 3


def test_sample_cases_match_published_values(data_directory, tmp_path):
    with tarfile.open(data_directory / "nmvccs" / "xml-sample.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    actual = read_nmvccs(tmp_path).set_index("case_id")
    published = pd.read_parquet(data_directory / "nmvccs" / "train.parquet").set_index("case_id")
    expected = published.loc[actual.index, actual.columns]
    assert len(actual) == 201
    assert actual.to_numpy().tolist() == expected.to_numpy().tolist()
