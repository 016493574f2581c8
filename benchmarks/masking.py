"""Name masking on real texts: the inserted names that are caught, and the other words that are removed."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import tensorflow as tf
from faker import Faker

from benchmarks.common import TASKS, print_table
from textrisk_tf.text.pipeline import PipelineConfig, TextPipeline, adapt_pipeline

_TASK_NAMES = ("nmvccs", "damage", "lgpif", "storms", "birds", "neiss")
_ROW_COUNT = 2000
_NAME_COUNT = 300
_TEMPLATES = {
    "title": "Reported by Mr {last} today.",
    "title, in capitals": "REPORTED BY MR {upper_last} TODAY.",
    "greeting": "Dear {first}, see below.",
    "sign-off": "Kind regards,\n{first} {last}",
    "full name": "Reported by {first} {last} today.",
    "surname alone": "Reported by {last} today.",
}
# The masker knows the given names of the first three locales, and not those of the others.
_LOCALES = ("en_US", "de_DE", "es_ES", "pl_PL", "tr_TR", "en_IN")
# Surnames that are also perils or everyday words.
_AMBIGUOUS_WORDS = ("Flood", "Frost", "Snow", "Storm", "Fire", "Water", "Glass", "Hail")


def read_words(pipeline: TextPipeline, texts: list[str]) -> list[Counter[str]]:
    joined = pipeline.tokenize(tf.constant(texts, tf.string)).join_texts().numpy()
    return [Counter("".join(c if c.isalpha() else " " for c in text.decode()).split()) for text in joined]


def main() -> None:
    Faker.seed(0)
    fakers = [Faker(locale) for locale in _LOCALES]
    names = [(faker.first_name(), faker.last_name()) for faker in fakers for _ in range(_NAME_COUNT // len(fakers))]
    caught = {}
    removed = {}
    for task_name in _TASK_NAMES:
        texts = [text or "" for text in TASKS[task_name].read_texts("train")[:_ROW_COUNT]]
        training_texts = np.array(texts, object)
        pipeline = adapt_pipeline(PipelineConfig(), [(training_texts, pd.factorize(training_texts)[0])], min_sources=5)
        for label, template in _TEMPLATES.items():
            named = [template.format(first=first, last=last, upper_last=last.upper()) for first, last in names]
            (expected,) = read_words(pipeline, [template.format(first="", last="", upper_last="").replace("TODAY", "")])
            leftovers = [set(words) - set(expected) - {"TODAY"} for words in read_words(pipeline, named)]
            caught[label, task_name] = np.mean([not words for words in leftovers])

        new_texts = [text or "" for text in TASKS[task_name].read_texts("valid")[:_ROW_COUNT]]
        unmasked = read_words(TextPipeline(replace(pipeline.pipeline_config, mask_personal_data=False)), new_texts)
        differences = [before - after for before, after in zip(unmasked, read_words(pipeline, new_texts), strict=True)]
        counts = sum(differences, Counter())
        removed[task_name] = {
            "words removed per 10,000": 1e4 * counts.total() / sum(words.total() for words in unmasked),
            "texts changed": np.mean([bool(words) for words in differences]),
            "perils removed": sum(counts[word] + counts[word.upper()] for word in _AMBIGUOUS_WORDS),
            "perils in all": sum(words[word] + words[word.upper()] for words in unmasked for word in _AMBIGUOUS_WORDS),
            "commonest": " ".join(word for word, _ in counts.most_common(8)),
        }
    print_table("Share of inserted names that are wholly removed", pd.Series(caught).unstack())
    print_table("Words removed from the texts of valid", pd.DataFrame(removed).T)


if __name__ == "__main__":
    main()
