import csv
import gzip
import io
import json
import os
import random
import struct
import warnings
import zipfile
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
import xlwt

from textrisk_tf import DataWarning, InputError, read_table
from textrisk_tf.data import ReadOptions, iter_table, table_reader, write_table
from textrisk_tf.data.formats import compression

HEADER = ["id", "note", "cost"]
ROWS = [["007", 'Café’s "door"; bent,\nbadly', "1234,5"], ["008", "NA", "20"], ["009", "None", ""]]
FRAME = pd.DataFrame(ROWS, columns=HEADER)
COMMA_CSV = FRAME.to_csv(index=False, lineterminator="\n")
SEMICOLON_CSV = FRAME.to_csv(index=False, sep=";")
CSV_VARIANTS = {
    "clean": COMMA_CSV.encode(),
    "byte-order mark": COMMA_CSV.encode("utf-8-sig"),
    "utf-16": COMMA_CSV.encode("utf-16"),
    "big-endian utf-16": f"\ufeff{COMMA_CSV}".encode("utf-16-be"),
    "windows-1252 with semicolons": SEMICOLON_CSV.encode("cp1252"),
    "tabs": FRAME.to_csv(index=False, sep="\t").encode(),
    "pipes": FRAME.to_csv(index=False, sep="|").encode(),
    "old mac line ends": FRAME.to_csv(index=False, lineterminator="\r", quoting=csv.QUOTE_ALL).encode(),
    "title and empty rows": f"Claims, all regions\n\n,,\n{COMMA_CSV},,\n  \n\n".encode(),
    "title above semicolons": f"Claims, all regions\n{SEMICOLON_CSV}".encode(),
    "excel's separator line": f"sep=;\n{SEMICOLON_CSV}".encode(),
    "upper-case headers": COMMA_CSV.replace("id,note,cost", " ID ,Note, COST").encode(),
    "trailing separator": COMMA_CSV.replace("cost\n", "cost,\r\n").replace("20\n", "20,\r\n").encode(),
    "spaces after commas": COMMA_CSV.replace(",note,", ', "note", ').replace(',"', ', "').replace(",N", ", N").encode(),
}


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(content, name="a.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def make_zip_archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def assert_matches_reference(frame):
    assert [name.lower() for name in frame.columns] == HEADER
    assert frame.to_numpy().tolist() == ROWS


@pytest.mark.parametrize("expected_columns", [["note", "cost"], []])
@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_read_identically(variant, expected_columns):
    assert_matches_reference(read_table(write_file(CSV_VARIANTS[variant]), expected_columns))


@pytest.mark.parametrize("name", ["a*[1].csv", "a*[1].tsv", "a*[1].xlsx", "a*[1].parquet", "A.JSONL"])
def test_formats_are_read_uncompressed_and_compressed(name):
    write_table(FRAME, name)
    content = Path(name).read_bytes()
    assert_matches_reference(read_table(name))
    assert_matches_reference(read_table(write_file(gzip.compress(content), f"{name}.gz")))
    members = {f"export/{name}": content, f"__MACOSX/._{name}": b"", "readme.txt": b"An extract"}
    assert_matches_reference(read_table(write_file(make_zip_archive(members), "a.zip")))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.xlsx"])
def test_excessive_expansion_ratio_is_rejected(name, monkeypatch):
    monkeypatch.setattr(compression, "MAX_UNCHECKED_BYTES", 1000)
    content = b"1\n" * 2_000_000
    with pytest.raises(InputError, match="200 times"):
        read_table(
            write_file(gzip.compress(content) if name.endswith(".gz") else make_zip_archive({"a.csv": content}), name)
        )


@pytest.mark.parametrize("separator", ",;\t|")
def test_csv_writer_output_round_trips(separator):
    generator = random.Random(0)
    fragments = ["hail", "12,50", "6", " ", ",", ";", "|", "\t", '"', "'", "#", "\\", "\n", "\r\n", "é"]
    for _ in range(150):
        header = HEADER[: generator.randint(1, 3)]
        data_rows = [
            ["x" + "".join(generator.choices(fragments, k=3)) for _ in header] for _ in range(generator.randint(3, 8))
        ]
        with Path("a.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([header, *data_rows])
        assert read_table("a.csv", header).to_numpy().tolist() == data_rows


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize("last_note", ['dent of 6"', '"not me" he said', "hail"])
@pytest.mark.parametrize("leading_row_count", [1, 500])
def test_literal_quotes_in_unquoted_file_lose_no_rows(separator, last_note, leading_row_count):
    notes = ["hail"] * leading_row_count + ['"never saw it, he said', "hail", last_note, '"quite"']
    content = "".join(f"{y}{separator}{note}\n" for y, note in [("y", "note"), *enumerate(notes)])
    assert read_table(write_file(content))["note"].tolist() == notes


@pytest.mark.parametrize(
    ("content", "expected_columns", "expected_rows"),
    [
        (",note\n0,hail\n1,fire\n", ["", "note"], [["0", "hail"], ["1", "fire"]]),
        ("note\nhail, wind\n\nfire\n", ["note"], [["hail, wind"], ["fire"]]),
        ('note\nhail\n""\n', ["note"], [["hail"], [""]]),
        ("a;b\n1,5;2,5\n3,5;4,5\n", ["a", "b"], [["1,5", "2,5"], ["3,5", "4,5"]]),
        ("a\tb\n1\tw, x, y, z\n2\tw, x, y, z\n", ["a", "b"], [["1", "w, x, y, z"], ["2", "w, x, y, z"]]),
        ('a\tb\tc\n1\t"x\ty"\t\n', ["a", "b", "c"], [["1", "x\ty", ""]]),
        ("a;b\n1,5;x\0y\n", ["a", "b"], [["1,5", "x\0y"]]),
        ("a,b\n#1,'x\n2,y'\n", ["a", "b"], [["#1", "'x"], ["2", "y'"]]),
    ],
)
def test_dialect_detection_edge_cases(content, expected_columns, expected_rows):
    frame = read_table(write_file(content))
    assert (list(frame.columns), frame.to_numpy().tolist()) == (expected_columns, expected_rows)


@pytest.mark.parametrize("expected_columns", [["note", "cost"], []])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "note,cost\n", "no rows"),
        ("a.csv", "note,cost\na,1\nsecret, badly,2\nb,3\n", "Line 3 .* 3 fields"),
        ("a.csv", "note,cost\na,1\nb,3\nsecret, badly,2\n", "Line 4 .* 3 fields"),
        ("a.csv", "note,cost\n1,secret,2\n2,b,3\n", "Line 2 .* 3 fields"),
        ("a.csv", "note,cost\na,1\nb,2\nsecret\n", "Line 4 .* 1 field "),
        ("a.csv", 'note,cost\n"secret,1\nb,2\n', "quotation mark"),
        ("a.csv", 'cost,note\n1,"secret\n2,hail\n3,dent of 6"\n', "quotation mark on line 2"),
        ("a.csv", "note,cost\nsecret,1\n".encode("utf-16-le"), "--encoding"),
        ("a.csv", make_zip_archive({"a.csv": "note,cost\nsecret,1\n"}), "--encoding"),
        ("a.csv.gz", gzip.compress(b"note,cost\nsecret,1\n", mtime=0)[:-9], "damaged"),
        ("a.zip", "note,cost\nsecret,1\n", "damaged"),
        ("a.zip", make_zip_archive({"a.csv": "", "b.csv": ""}), "2 files"),
        ("a.parquet", "note,cost\nsecret,1\n", "damaged"),
        ("a.xlsx", "note,cost\nsecret,1\n", "damaged"),
        ("a.xls", "note,cost\nsecret,1\n", "damaged"),
        *[(f"a.{suffix}", "note,cost\nsecret,1\n", "damaged") for suffix in ("xlsb", "sas7bdat", "xpt", "sav", "dta")],
        ("a.csv", '"note","cost"\n"1","secret",\n"2","b",\n', "row names"),
        ("a.csv", "note,cost\nsecret,1\nb,2.5\nc,4\nTotal,7.5\n", "row of totals: its 'cost'"),
        ("a.csv", "note;cost\nsecret;1.000,5\nb;2,5\nc;4\nSumme:;1.007\n", "row of totals"),
        ("a.jsonl", '{"cost": 1}\n["secret"]\n', "Line 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_malformed_file_error_names_cause_without_content(name, content, message, expected_columns):
    with pytest.raises(InputError, match=message) as error:
        read_table(write_file(content, name), expected_columns)
    assert "secret" not in str(error.value)


def save_with_another_library(name):
    if name.endswith(".xls"):
        workbook = xlwt.Workbook()
        sheet = workbook.add_sheet("Claims")
        for row_index, row in enumerate([HEADER, *ROWS]):
            for column_index, value in enumerate(row):
                sheet.write(row_index, column_index, value)
        workbook.save(name)
    elif name.endswith((".xlsx", ".ods")):
        FRAME.to_excel(name, index=False)
    elif name.endswith(".parquet"):
        FRAME.to_parquet(name)
    else:
        FRAME.to_csv(name, index=False)


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.ods", "a.parquet", "a.csv.gz", "a.zip"])
def test_corrupted_file_is_read_or_rejected(name):
    save_with_another_library(name)
    assert_matches_reference(read_table(name))
    content = Path(name).read_bytes()
    generator = random.Random(0)
    for _ in range(40):
        offset = generator.randrange(len(content))
        suffix = generator.choice([b"", generator.randbytes(4) + content[offset + 4 :]])
        try:
            read_table(write_file(content[:offset] + suffix, name))
        except InputError as error:
            assert name in str(error)


def test_named_pipe_is_rejected():
    os.mkfifo("pipe.csv")
    with pytest.raises(InputError, match="pipe"):
        read_table("pipe.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_encoding_is_detected_from_late_non_ascii_character(encoding):
    notes = ["plain words"] * 30_000 + ["café “fermé”"]
    content = "note,n\n" + "".join(f"{note},1\n" for note in notes)
    assert read_table(write_file(content.encode(encoding)))["note"].tolist() == notes


@pytest.mark.parametrize("content", [b"speed\n50\n", "town\nŁódź\n".encode(), "town\nŁódź\n".encode("utf-8-sig")])
def test_utf8_file_emits_no_warning(content):
    with warnings.catch_warnings(action="error"):
        assert read_table(write_file(content)).attrs["encoding"] == "utf-8"


@pytest.mark.parametrize(
    ("encoding", "notes"),
    [
        ("Windows-1250", ["Pęknięta rura zalała kuchnię", "Kradzież roweru z piwnicy", "Wiatr zerwał dach"]),
        ("Windows-1250", ["Poškození střechy větrem", "Krádež kola ze sklepa", "Rozbité čelní sklo"]),
        ("Windows-1251", ["Повреждение крыши градом", "Кража велосипеда", "Залив квартиры"]),
        ("Windows-1252", ["Straße überflutet", "Größerer Schaden an der Tür", "Gebäude beschädigt"]),
        ("Windows-1252", ["Dégât des eaux", "Fenêtre brisée à l’étage", "Vol de vélo"]),
        ("Windows-1252", ["Hail damage to the roof cost £1200", "Theft of a £350 bicycle", "Driver’s door bent"]),
        ("Windows-1254", ["Çatı hasarı ve su baskını", "Aracın camı kırıldı", "Yangın çıktı"]),
        ("CP932", ["屋根が台風で壊れた", "自転車の盗難", "水漏れによる損害"]),
    ],
)
def test_detected_encoding_is_applied_and_reported(encoding, notes):
    content = "claim,note,paid\n" + "".join(f"{index},{note},5\n" for index, note in enumerate(notes * 4))
    with pytest.warns(DataWarning, match=f"(?i)read as {encoding}"):
        assert read_table(write_file(content.encode(encoding)))["note"].tolist() == notes * 4


@pytest.mark.parametrize("encoding", ["windows-1250", "utf-16-le"])
def test_encoding_option_overrides_detection(encoding):
    name = write_file("town,n\nŁódź,1\n".encode(encoding))
    assert read_table(name, options=ReadOptions(encoding=encoding))["town"][0] == "Łódź"
    for invalid_encoding in ("utf-8", "klingon", "hex"):
        with pytest.raises(InputError, match="--encoding"):
            read_table(name, options=ReadOptions(encoding=invalid_encoding))


@pytest.mark.parametrize(
    ("name", "content", "expected_mark"),
    [
        ("a.csv", 'codes,amount\n"1,2","45,000"\n', "."),
        ("a.csv", "years;amount\n0,5;1.200\n", ","),
        ("a.csv", "day;cost;amount\n15.01.2024;1.234,50 €;1.200\n", ","),
        ("a.csv", "years;amount\n1;1.200\n", None),
        ("a.csv", "years;speed;amount\n0,5;2.5;1.200\n", None),
        ("a.tsv", "years\tamount\n0,5\t1.200\n", None),
        ("a.csv", "amount\n1.200\n", "absent"),
        ("a.jsonl", '{"years": "0,5", "amount": "1.200"}', "absent"),
    ],
)
def test_usual_decimal_is_inferred_from_file_format(name, content, expected_mark):
    attrs = read_table(write_file(content, name)).attrs
    assert attrs.get("usual_decimal", "absent") == expected_mark
    assert not attrs.keys() & {"decimal", "dates"}


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.jsonl"])
def test_chunks_carry_row_offset_and_read_options(name, monkeypatch):
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 2)
    write_table(FRAME, name)
    chunks = list(iter_table(name, options=ReadOptions(",", "dmy")))
    assert [[chunk.attrs[key] for key in ("rows_before", "decimal", "dates")] for chunk in chunks] == [
        [0, ",", "dmy"],
        [2, ",", "dmy"],
    ]


def test_sheet_is_selected_by_columns_or_name():
    with pd.ExcelWriter("workbook.xlsx", engine="openpyxl") as workbook:
        pd.DataFrame({"Read me": ["An extract"]}).to_excel(workbook, sheet_name="Cover", index=False)
        pd.DataFrame().to_excel(workbook, sheet_name="Empty")
        FRAME.to_excel(workbook, sheet_name="Claims", index=False, startrow=3)
        workbook.sheets["Claims"]["A1"] = "Claims extract"
    assert_matches_reference(read_table("workbook.xlsx", ["note"]))
    assert_matches_reference(read_table("workbook.xlsx", options=ReadOptions(sheet="claims")))
    with pytest.raises(InputError, match="Cover, Claims. .*--sheet"):
        read_table("workbook.xlsx")


def test_workbook_cells_keep_types_line_breaks_and_errors():
    with xlsxwriter.Workbook("a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("C5", ["count", "cost", "note", "day", "ratio"])
        sheet.write_row("C6", [3, 1.5, "hail\r\nwind"])
        sheet.write_datetime("F6", date(2024, 1, 15), workbook.add_format({"num_format": "dd/mm/yyyy"}))
        sheet.write_formula("G6", "=1/0", None, "#DIV/0!")
    frame = read_table("a.xlsx")
    assert list(map(repr, frame.iloc[0])) == list(map(repr, [3, 1.5, "hail\r\nwind", datetime(2024, 1, 15), "#DIV/0!"]))
    assert frame.attrs["usual_decimal"] is None


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_excel_carriage_return_escape_is_decoded(engine):
    pd.DataFrame({"note": ["hail_x000D_\nwind"]}).to_excel("a.xlsx", index=False, engine=engine)
    assert read_table("a.xlsx")["note"][0] == "hail\r\nwind"


def test_cell_limit_error_mentions_stray_cells():
    with xlsxwriter.Workbook("a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "note")
        sheet.write("XFD1048576", " ")
    with pytest.raises(InputError, match="stray cells"):
        read_table("a.xlsx")


def test_very_long_field_is_read():
    note = "hail; wind, " * 100_000
    assert read_table(write_file(f'note,n\n"{note}",1\n'))["note"].tolist() == [note]


def test_parquet_directory_keeps_all_columns_and_partition_strings():
    partitions = {"01": {"speed": [50], "id": [7]}, "a%2Fb": {"speed": [0.5], "id": ["007"], "claim": ["C9"]}}
    for area, columns in partitions.items():
        Path(f"f/area={area}").mkdir(parents=True)
        pq.write_table(pa.table(columns), f"f/area={area}/p.parquet")
    Path("f/_SUCCESS").touch()
    assert pa.table(read_table("f")).to_pydict() == {
        "speed": [50, 0.5],
        "id": ["7", "007"],
        "claim": [None, "C9"],
        "area": ["01", "a/b"],
    }


def test_json_lines_may_omit_empty_fields(monkeypatch):
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 1)
    frame = read_table(write_file("\n\n".join(map(json.dumps, [{"id": 1}, {"id": 2, "note": "x"}])), "a.jsonl"))
    assert frame["note"].isna().tolist() == [True, False]


@pytest.mark.parametrize("directive", ["sep={}", '"sep={}"', "\ufeffSEP={},,"])
@pytest.mark.parametrize("separator", "~^]\\ \t;")
def test_separator_directive_overrides_detection(directive, separator):
    content = directive.format(separator) + "\r\n" + FRAME.to_csv(index=False, sep=separator)
    assert_matches_reference(read_table(write_file(content)))


@pytest.mark.parametrize("expected_columns", [[], ["age"]])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("note", ["", "hail"])
def test_r_row_names_become_an_unnamed_column(note, separator, expected_columns):
    content = f'"age","cost","note"\n"4",34,2,"{note}"\n"9",51,0,"{note}"\n'.replace(",", separator)
    assert read_table(write_file(content), expected_columns).to_dict("list") == {
        "": ["4", "9"],
        "age": ["34", "51"],
        "cost": ["2", "0"],
        "note": [note, note],
    }


@pytest.mark.parametrize("expected_columns", [[], ["note"], ["paid"], ["note", "paid"]])
@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("id,amounts,,note\n,paid,reserve,", ["id", "paid", "reserve", "note"]),
        ("id,note,amounts,\n,,paid,reserve", ["id", "note", "paid", "reserve"]),
        ("claim,claim,amounts,amounts\nid,note,paid,reserve", ["id", "note", "paid", "reserve"]),
        ("id,note,paid,\n,,2023,2024", ["id", "note", "2023", "2024"]),
        ("2023,,2024,\npaid,note,paid,reserve", ["2023 paid", "note", "2024 paid", "reserve"]),
    ],
)
def test_two_header_rows_are_merged(header, names, expected_columns):
    table = read_table(write_file(f"{header}\n1,2,3,4\n5,6,7,8\n"), expected_columns)
    assert list(table.columns) == names
    assert table.to_numpy().tolist() == [list("1234"), list("5678")]


@pytest.mark.parametrize("content", ["a,,b\n1,x,y\n2,3,z\n", "a,a,b\nx,y,z\nu,v,w\n", "a,b\nNA,\n1,2\n"])
def test_first_data_row_is_not_merged_into_the_header(content):
    assert len(read_table(write_file(content))) == 2


@pytest.mark.parametrize("units", [",EUR", ",-", "----,----", "(text),[€]"])
def test_units_row_is_not_data(units):
    assert read_table(write_file(f"note,paid\n{units}\nhail,5\n")).to_dict("list") == {"note": ["hail"], "paid": ["5"]}


def test_total_loss_in_the_last_row_is_data():
    assert len(read_table(write_file("loss,paid\nPartial,1\nPartial,2\nPartial,4\nTotal,90\n"))) == 4


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
def test_merged_cells_are_repeated_down_their_rows(name):
    index = pd.MultiIndex.from_product([["north", "south"], ["hail", "wind"]], names=["region", "peril"])
    table = pd.DataFrame({"paid": [1, 2, 3, 4]}, index)
    table.to_excel(name, startrow=2, startcol=0 if name.endswith(".ods") else 1)
    assert read_table(name).to_dict("list") == table.reset_index().to_dict("list")


@pytest.mark.parametrize("expected_columns", [[], ["note"], ["paid"]])
def test_merged_title_header_and_tall_rows_add_no_data(expected_columns):
    workbook = openpyxl.Workbook()
    for row in [["Extract"], ["note", "amounts"], [None, "paid", "reserve"], ["hail", 1, 2], [], ["wind", 3]]:
        workbook.active.append(row)
    for cell_range in ["A1:C1", "A2:A3", "B2:C2", "A4:A5", "B4:B5", "C4:C5", "B6:C6"]:
        workbook.active.merge_cells(cell_range)
    workbook.save("a.xlsx")
    expected = {"note": ["hail", "wind"], "paid": [1, 3], "reserve": [2, ""]}
    assert read_table("a.xlsx", expected_columns).to_dict("list") == expected


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_read_only_by_name(state):
    with pd.ExcelWriter("a.xlsx", engine="openpyxl") as writer:
        FRAME.to_excel(writer, sheet_name="Claims", index=False)
        FRAME.assign(paid=1).to_excel(writer, sheet_name="Old", index=False)
        writer.sheets["Old"].sheet_state = state
    assert_matches_reference(read_table("a.xlsx", ["note"]))
    assert read_table("a.xlsx", options=ReadOptions(sheet="Old"))["paid"].tolist() == [1, 1, 1]
    with pytest.raises(InputError, match=r"Claims, Old \(hidden\)"):
        read_table("a.xlsx", ["note", "paid"])


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_uncalculated_formulas_are_rejected_in_the_selected_sheet(engine):
    with pd.ExcelWriter("a.xlsx", engine=engine) as writer:
        FRAME.to_excel(writer, sheet_name="Values", index=False)
        pd.DataFrame({"net": [1, 2], "gross": ["=A2*2", "=A3*2"]}).to_excel(writer, sheet_name="Sums", index=False)
    assert_matches_reference(read_table("a.xlsx", ["note"]))
    with pytest.raises(InputError, match="2 formulas .* cell B2"):
        read_table("a.xlsx", ["gross"])


def test_saved_formula_results_may_be_zero():
    with xlsxwriter.Workbook("a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["net", 0, 2])
        sheet.write("B1", "gross")
        sheet.write_formula("B2", "=A2*2", None, 0)
        sheet.write_formula("B3", "=A3*2", None, 4)
    assert read_table("a.xlsx")["gross"].tolist() == [0, 4]


def encode_xlsb_record(record_type, payload=b""):
    prefix = [record_type] if record_type < 128 else [record_type & 127 | 128, record_type >> 7]
    return bytes([*prefix, len(payload)]) + payload


def encode_xlsb_string(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def test_binary_workbook_is_read():
    """No Python library writes .xlsb, so the test encodes the minimal MS-XLSB records."""
    sheet = encode_xlsb_record(0x81) + encode_xlsb_record(0x94, struct.pack("<4I", 0, 3, 0, 2))
    sheet += encode_xlsb_record(0x91)
    for row_index, row in enumerate([HEADER, *ROWS]):
        sheet += encode_xlsb_record(0, struct.pack("<I", row_index) + bytes(13))
        for column_index, value in enumerate(row):
            sheet += encode_xlsb_record(6, struct.pack("<2I", column_index, 0) + encode_xlsb_string(value))
    sheet_entry = struct.pack("<2I", 0, 1) + encode_xlsb_string("rId1") + encode_xlsb_string("Claims")
    members = {
        "_rels/.rels": '<Relationships><Relationship Id="rId1" Target="xl/workbook.bin" Type="http://schemas.'
        'openxmlformats.org/officeDocument/2006/relationships/officeDocument"/></Relationships>',
        "xl/workbook.bin": encode_xlsb_record(0x9C, sheet_entry) + encode_xlsb_record(0x90) + encode_xlsb_record(0x84),
        "xl/_rels/workbook.bin.rels": '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin" '
        'Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"/></Relationships>',
        "xl/worksheets/sheet1.bin": sheet + encode_xlsb_record(0x92) + encode_xlsb_record(0x82),
    }
    assert_matches_reference(read_table(write_file(make_zip_archive(members), "a.xlsb")))


@pytest.mark.parametrize(
    ("name", "write_statistical_file", "date_format"),
    [
        ("a.xpt", pyreadstat.write_xport, "DATE9."),
        ("a.xpt", pyreadstat.write_xport, "MONYY7."),
        ("a.SAV", pyreadstat.write_sav, "EDATE10"),
        ("a.sav", pyreadstat.write_sav, "MOYR8"),
        ("a.dta", pyreadstat.write_dta, "%td"),
        ("a.dta", pyreadstat.write_dta, "%tdDD/NN/CCYY"),
    ],
)
def test_statistical_files_keep_text_integers_and_dates(name, write_statistical_file, date_format, monkeypatch):
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 2)
    expected = {
        "policy": [1001, 1002, 1003],
        "note": ["café", "007", ""],
        "paid": [1.5, None, 3],
        "day": [date(2024, 1, 15), None, date(1959, 12, 31)],
    }
    write_statistical_file(pd.DataFrame(expected), name, variable_format={"day": date_format})
    assert repr(read_table(name).to_dict("list")) == repr(expected)


def test_value_labels_replace_codes_and_declared_missing_values_are_missing():
    table = pd.DataFrame({"region": [1, 2, 3], "age": [30, 999, 40]})
    labels = {"region": {1: "north", 2: "south"}, "age": {999: "unknown"}}
    pyreadstat.write_sav(table, "a.sav", variable_value_labels=labels, missing_ranges={"age": [999]})
    assert read_table("a.sav").to_dict("list") == {"region": ["north", "south", 3], "age": [30, None, 40]}
    pd.DataFrame({"region": pd.Categorical(["south", "north"])}).to_stata("a.dta", write_index=False)
    assert read_table("a.dta")["region"].tolist() == ["south", "north"]


def test_stata_float_keeps_its_decimal_digits():
    pd.DataFrame({"rate": [5.1, None]}, dtype="float32").to_stata("a.dta", write_index=False)
    assert read_table("a.dta")["rate"].tolist() == [5.1, None]


def test_transport_file_in_a_code_page_needs_its_encoding():
    pyreadstat.write_xport(pd.DataFrame({"note": ["caf# bar"], "paid": [1.5]}), "a.xpt")
    write_file(Path("a.xpt").read_bytes().replace(b"caf#", b"caf\xe9"), "a.xpt")
    assert read_table("a.xpt", options=ReadOptions(encoding="windows-1252"))["note"].tolist() == ["café bar"]
    with pytest.raises(InputError, match="--encoding"):
        read_table("a.xpt")


@pytest.mark.parametrize("path", ["lake", "lake/claims", "lake/claims/year=2024"])
@pytest.mark.parametrize(("log_directory", "table_format"), [("_delta_log", "Delta Lake"), (".hoodie", "Hudi")])
def test_directory_with_a_transaction_log_is_rejected(path, log_directory, table_format):
    Path("lake/claims/year=2024").mkdir(parents=True)
    Path("lake/claims", log_directory).mkdir()
    FRAME.to_parquet("lake/claims/year=2024/a.parquet")
    with pytest.raises(InputError, match=table_format):
        read_table(path)


def test_unnamed_parquet_index_is_kept_unless_it_holds_integers():
    pd.DataFrame({"paid": [1, 2, 3]}, ["C9", "C2", "C5"]).to_parquet("a.parquet")
    assert read_table("a.parquet").to_dict("list") == {"paid": [1, 2, 3], "index": ["C9", "C2", "C5"]}
    pd.DataFrame({"paid": [1, 2, 3]}, [9, 2, 3]).to_parquet("a.parquet")
    assert list(read_table("a.parquet").columns) == ["paid"]


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="pyarrow before 21 cannot write string_view")
def test_parquet_string_view_supports_pandas_operations():
    pq.write_table(pa.table({"region": pa.array(["south", None, "north"], pa.string_view())}), "a.parquet")
    assert read_table("a.parquet")["region"].dropna().sort_values().tolist() == ["north", "south"]
