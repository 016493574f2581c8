"""A rating engine that follows a workbook's rules with pandas alone. It must not import the library."""

from collections import Counter

import numpy as np
import pandas as pd

INVERSE_LINKS = {"log": np.exp, "logit": lambda eta: 1 / (1 + np.exp(-eta)), "identity": lambda eta: eta}
MAX_PHRASE_LENGTH = 3


def read_workbook(path):
    return pd.read_excel(path, sheet_name=None, engine="openpyxl", keep_default_na=False, na_values=[""])


def split_plain_texts(texts):
    return texts.fillna("").str.lower().str.findall(r"\w+")


def predict_from_workbook(path, frame, tokenize=split_plain_texts):
    """Return `[rows, targets]`."""
    sheets = read_workbook(path)
    predictions = []
    for base in sheets["base"].itertuples():
        eta = np.full(len(frame), float(base.intercept))
        text_eta = np.zeros(len(frame))
        for entry in sheets["contents"].itertuples():
            table = sheets[entry.sheet][lambda sheet, target=base.target: sheet["target"] == target]
            values = frame[entry.column]
            if entry.type == "text":
                text_eta += compute_text_effects(table, entry, tokenize(values))
            elif entry.type == "categorical":
                eta += compute_level_effects(table, values)
            else:
                eta += compute_band_effects(table, values)
        eta += np.fmin(np.fmax(text_eta, base.min_text_effect), base.max_text_effect)
        if pd.notna(base.offset_column):
            eta += frame[base.offset_column].to_numpy()
        exposure = frame[base.exposure_column].to_numpy() if pd.notna(base.exposure_column) else 1.0
        predictions.append(INVERSE_LINKS[base.link](eta) * exposure)
    return np.column_stack(predictions)


def get_coefficient(table, kind):
    return table.loc[table["kind"] == kind, "coefficient"].item()


def compute_level_effects(table, values):
    coefficients = table[table["kind"] == "level"].set_index("level")["coefficient"]
    effects = values.map(coefficients).fillna(get_coefficient(table, "other"))
    return effects.where(values.notna(), get_coefficient(table, "missing")).to_numpy(float)


def compute_band_effects(table, values):
    if values.dtype.kind == "M":
        values = (values - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)
    for sentinel in table[table["kind"] == "sentinel"].itertuples():
        values = values.mask(values.between(sentinel.low, sentinel.high))
    bands = list(table[table["kind"] == "band"].fillna({"low": -np.inf, "high": np.inf}).itertuples())
    return np.select(
        [values.between(band.low, band.high) for band in bands],
        [band.coefficient + band.slope * (values - band.reference) for band in bands],
        get_coefficient(table, "missing"),
    )


def format_phrase(words):
    return " ".join([*('"no"' if word == "no" else word for word in words[:-1]), words[-1]])


def compute_text_effects(table, entry, word_lists):
    terms = table[table["kind"] != "subword"]
    idf = dict(zip(terms["term"], terms["idf"], strict=True))
    coefficients = dict(zip(terms["term"], terms["coefficient"], strict=True))
    subwords = table[table["kind"] == "subword"].set_index("term")["coefficient"].to_dict()
    effects = []
    for words in word_lists:
        counts = Counter(
            format_phrase(words[start : start + length])
            for length in range(1, MAX_PHRASE_LENGTH + 1)
            for start in range(len(words) - length + 1)
        )
        values = {
            term: (count if entry.frequency == "count" else 1 + np.log(count)) * idf[term]
            for term, count in counts.items()
            if term in idf
        }
        known_effect = sum(value * coefficients[term] for term, value in values.items())
        unknown_effect = sum(
            (1 + np.log(counts[word])) * subwords.get(f"<{word}>"[start : start + 4], 0.0)
            for word in set(words)
            if word not in idf and word.isalpha() and 4 <= len(word) <= 32
            for start in range(len(word) - 1)
        )
        if entry.is_normalized:
            norm = np.linalg.norm(list(values.values()))
            known_effect /= norm or 1.0
            unknown_effect /= np.hypot(norm, max(idf.values()))
        effects.append(known_effect + unknown_effect)
    return np.array(effects)
