from types import SimpleNamespace

import numpy as np
import pytest

from textrisk_tf.evaluation.fairness.sensitive_terms import _classify_term
from textrisk_tf.explain.word_index import TermIndex, WordIndex


@pytest.mark.parametrize(
    ("text", "term", "expected_kind"),
    [
        ("Two juvenile starlings", "juvenile", None),
        ("The insured's young trees", "young", None),
        ("Aged pipes burst", "aged", None),
        ("Two young passengers", "young", "age"),
        ("The driver is a juvenile", "juvenile", "age"),
        ("Aged 84 and fell", "aged", "age"),
        ("Two Polish drivers", "polish", "nationality"),
    ],
)
def test_an_adjective_is_sensitive_only_if_it_describes_a_person(text, term, expected_kind):
    words = WordIndex([text])
    corpus = SimpleNamespace(words=words, terms=TermIndex(words, np.arange(1), min_sources=1))
    assert _classify_term(corpus, corpus.terms.names.index(term)) == expected_kind
