"""The rule for combining rating tables, as the sentences that a workbook carries."""

import pandas as pd

_START_RULE = (
    "Use the rows of one target in every table. Start a sum with the intercept in the table 'base'. The table "
    "'contents' names the input column of each other table."
)
_LEVEL_RULE = (
    "For a categorical column, add the coefficient of its level. Letter case, spacing and number format are ignored "
    "unless they distinguish two levels. An empty value takes the row of kind 'missing', and any level that is not "
    "listed takes the row of kind 'other'."
)
_BAND_RULE = (
    "For a numeric, date or duration column with the value x, find the first band with low ≤ x ≤ high, where an empty "
    "limit is no limit. Add coefficient + slope × (x − reference). A value that is empty, in no band, or within the "
    "limits of a row of kind 'sentinel' takes the coefficient of the row of kind 'missing' instead. A date is in days "
    "since 1970-01-01, and a duration is in days."
)
_WORD_RULE = (
    "Split each text into the words that the model's tokenize method gives. For plain text these are its words in "
    "lower case, without punctuation. The method also removes any excluded terms and, by default, removes names and "
    "repeated passages, corrects typing errors and marks negation: a negated word is listed as one word, such as "
    "'no fracture'. A phrase is a run of consecutive words, joined by spaces. In it, a plain 'no' before another word "
    "is in double quotes."
)
_TERM_RULE = (
    "Give each listed word and phrase that occurs in the text the value frequency × idf, with the frequency that "
    "'contents' states and the natural logarithm. Let n be the square root of the sum of the squared values. If "
    "'contents' says is_normalized, divide each value by n. The text's effect is the sum of value × coefficient."
)
_SUBWORD_RULE = (
    "If the table has subwords, take each distinct word of 4 to 32 letters that is in no listed word or phrase and is "
    "not negated. Put '<' before it and '>' after it, and sum the coefficients of all its runs of four characters. "
    "Multiply by 1 + log(count) of the word. If 'contents' says is_normalized, divide by the square root of n² + m², "
    "where m is the largest idf. Add the result to the text's effect."
)
_TEXT_BOUND_RULE = (
    "Sum the effects of all texts. Raise that total to min_text_effect or lower it to max_text_effect if 'base' gives "
    "these limits and it is outside them. Add it to the sum."
)
_LINK_RULES = {
    "log": "For the link 'log', the rate is exp(sum), so the relativities multiply the base rate.",
    "logit": "For the link 'logit', the rate is 1 / (1 + exp(−sum)), so the relativities multiply the odds.",
    "identity": "For the link 'identity', the rate is the sum, so the relativities are amounts to add.",
}
_APPROXIMATION_RULE = (
    "These tables approximate a model that also has trees or a network. In 'base', variation_kept is the share of the "
    "variance of the model's sum that they reproduce, and large_change_share is the share of rows whose prediction "
    "differs by over 10%. Both are cross-validated."
)


def build_rule_table(base: pd.DataFrame, contents: pd.DataFrame) -> pd.DataFrame:
    """Return the numbered steps that apply to the tables that `base` and `contents` describe."""
    column_types = set(contents["type"])
    rules = [_START_RULE]
    if "categorical" in column_types:
        rules.append(_LEVEL_RULE)
    if column_types - {"categorical", "text"}:
        rules.append(_BAND_RULE)
    if "text" in column_types:
        rules += [_WORD_RULE, _TERM_RULE, _SUBWORD_RULE, _TEXT_BOUND_RULE]
    if base["offset_column"].notna().any():
        rules.append("Add the value of the offset_column that 'base' names.")
    rules += [_LINK_RULES[link] for link in base["link"].unique()]
    has_exposure = base["exposure_column"].notna().any()
    exposure_clause = " times the value of the exposure_column that 'base' names" if has_exposure else ""
    rules.append(f"The prediction is the rate{exposure_clause}.")
    if not base["is_exact"].all():
        rules.append(_APPROXIMATION_RULE)
    return pd.DataFrame({"step": range(1, len(rules) + 1), "rule": rules})
