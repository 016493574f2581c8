"""The options of `fit` that configure the text pipeline, and `score --diagnostics`."""

import pandas as pd

from tests.support import run_command
from textrisk_tf import GLMRegressor, load


def test_text_options_reach_the_saved_model(tmp_path, monkeypatch, claims):
    monkeypatch.chdir(tmp_path)
    claims[:150].to_csv("train.csv", index=False)
    (tmp_path / "terms.txt").write_text("total loss\r\n\r\n dégât \r\n", "utf-8-sig")
    command = (
        "fit train.csv --target claims --text note --model glm --out model.keras --exclude-term admitted "
        "--exclude-terms-file terms.txt --exclude-pattern Regards.* --no-mask-personal-data --no-mark-negation"
    )
    assert run_command(*command.split()) == 0
    words = load("model.keras").tokenize(["Mr Novak admitted total loss, dégât, no fracture. Regards, Ann"])
    assert words == [["mr", "novak", "no", "fracture"]]


def test_terms_file_in_another_encoding_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "terms.txt").write_text("dégât", "cp1252")
    command = "fit train.csv --target claims --text note --exclude-terms-file terms.txt --out model.keras"
    assert run_command(*command.split()) == 1
    assert "'terms.txt' is not valid UTF-8" in capsys.readouterr().err


def test_score_marks_and_counts_rows_out_of_distribution(tmp_path, monkeypatch, capsys, claims):
    monkeypatch.chdir(tmp_path)
    GLMRegressor(covariates=["Région"], verbose=False).fit(claims, "claims").save("model.keras")
    pd.DataFrame({"Région": ["city", "moon"], "policy": [1, 2]}).to_csv("new.csv", index=False)
    assert run_command(*"score model.keras new.csv --diagnostics --out scores.csv".split()) == 0
    assert pd.read_csv("scores.csv")["out_of_distribution"].tolist() == [False, True]
    assert "out of distribution in 1 row" in capsys.readouterr().err
