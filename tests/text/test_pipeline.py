"""The text pipeline's stages, on their own."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from textrisk_tf import InputError
from textrisk_tf.text.pipeline import PipelineConfig, TextPipeline, adapt_pipeline

TRAINING_NOTES = [
    "water damage in the cellar after a flood and a fire",
    "lightning hit the wall, and a fracture was reported",
    "frost burst the pipe on the left side",
]


def adapt_to(notes, **options):
    texts = np.array([f"{note} {index}" for index in range(5) for note in notes], object)
    return adapt_pipeline(PipelineConfig(**options), [(texts, np.arange(len(texts)))], min_sources=5)


def read_words(pipeline, *texts):
    words = pipeline.tokenize(tf.constant(texts, tf.string)).words
    terms = tf.gather(words.unique_tokens, words.token_ids).numpy()
    return [b" ".join(terms[words.row_ids.numpy() == row]).decode() for row in range(len(texts))]


@pytest.fixture(scope="module")
def pipeline():
    exclusions = {"exclude_terms": ("admitted", "Total Loss", "no swelling"), "exclude_patterns": (r"(?s)Sent from.*",)}
    return adapt_to(TRAINING_NOTES, **exclusions)


NORMALIZATION = {
    "<p>br&ucirc;lure&nbsp;&#233;t&#xE9;</p><b>fi</b>re<br/>x": "brûlure été fire x",
    '<style>p {color: red}</style><!-- note --><a href="x">wall</a>': "wall",
    "speed <a third, load >5 &foo;": "speed a third load 5 foo",
    "YANGIN yangın İzmir": "yangin yangin izmir",
    "Wasser\N{SOFT HYPHEN}scha\N{ZERO WIDTH SPACE}den \N{RIGHT-TO-LEFT MARK}x": "wasserschaden x",
    "حريـــق ـــ أَحمد": "حريق احمد",
    "L’incendie dell'auto O'Neill": "incendie auto o'neill",
    "450.000 450,000 450k 1.5k 1.234,56 1'200 3,5 0.125": "450000 450000 450000 1500 1234.56 1200 3.5 0.125",
    "twenty-five, two hundred and fifty thousand, 1.5 million, a hundred": "25 250000 1500000 a 100",
    "three thirteen twelve forty 2": "three 13 twelve 40 2",
}
TYPING_ERRORS = {
    "fier lightnng frots wattter fracturre cellat": "fire lightning frost wattter fracture cellar",
    "floor hire": "floor hire",
}
COPIES = {
    "hail\nhail": "hail",
    "hail damage Hail damage": "hail damage",
    "V1 hit V2. V2 hit V1.": "v1 hit v2 v2 hit v1",
    "V1 left. It burned. V2 left. It burned.": "v1 left it burned v2 left it burned",
    "V1:\nIt burned.\nV2:\nIt burned.": "v1 it burned v2 it burned",
    "hail\r\n\r\nShe wrote:\r\n> hail\r\n>\r\n> new": "hail she wrote new",
    "a b x c. x d. e f g h i.\na b x c. x d. e f g h i.": "a b x c x d e f g h i",
    "Roof leak, thanks\nRoof leak, thanks": "roof leak thanks",
    "hail\n\nwind\n\nhail": "hail wind",
    "a b c d e f g h i j k l m.\nSee below\n> a b c d e f\n> g h i j k l m.": "a b c d e f g h i j k l m see below",
}
NEGATIONS = {
    "Did not stop and hit the wall": "did ¬stop and hit the wall",
    "no sign of a fracture or burn, pain": "¬sign of a ¬fracture or ¬burn pain",
    "ENG NOT DAMAGED\nPARTS REPLACED": "¬eng ¬damaged parts replaced",
    "a fracture was not seen; fire not extinguished": "a ¬fracture was ¬seen fire ¬extinguished",
    "didn’t see; w/o pain; no\nfire": "¬see ¬pain ¬fire",
    "NO 2 ENGINE, no-fault claim, car no. 7": "no 2 engine no fault claim car no 7",
    "Injuries: none. Pumpe funktioniert nicht.": "¬injuries pumpe ¬funktioniert",
    "did not die, no car/van damage": "did ¬die ¬car ¬van ¬damage",
    "keine Fraktur aber Prellung": "¬fraktur aber prellung",
    "pas de brûlure mais douleur": "de ¬brûlure mais douleur",
    "sin rotura pero dolor": "¬rotura pero dolor",
    "senza frattura ma dolore": "¬frattura ma dolore",
    "geen breuk maar pijn": "¬breuk maar pijn",
    "sem fratura mas dor": "¬fratura mas dor",
}
EXCLUSIONS = {
    "ADMITTED, admited, not admitted": "not",
    "a total loss in total": "a in total",
    "without swelling, swelling": "swelling",
    "fire\nSent&nbsp;from my phone\nflood": "fire",
}
PERSONAL_DATA = {
    "Mr Smith reported water. Smith left.": "mr reported water left",
    "Mr John Flood saw a flood. Flood damage.": "mr saw a flood flood damage",
    "MR OKAFOR FELL. mrs novak fell": "mr fell mrs fell",
    "Mr and Mrs Frost. Herr Dr. Weber kam": "mr and mrs herr dr kam",
    "Mr J. van der Berg-Novak came": "mr came",
    "Dr. Patel at Oak Dr. Fire on DR SIDE": "dr at oak dr fire on dr side",
    "Dear Anna,\nFrost damage\nKind regards,\nZebulon Quill\nClaims": "dear frost damage claims",
    "Water damage. With best regards\nclaims": "water damage claims",
    "Glass thanks Zebulon": "glass",
    "Small fire thanks to the best alarm": "small fire thanks to the best alarm",
    "John Okafor left. CLAIMANT SLIPPED. Claimant: Xan Thorpe": "left claimant slipped claimant",
    "a.b@example.com, https://example.com/a?b=1, www.example.com x": "x",
    "+49 30 1234567 or (555) 123-4567 or 06 12 34 56 78 or 030/1234567 x": "or or or x",
    "2024-01-31 cost 1 200 000 at 500-1000 ft": "2024 01 31 cost 1 200 000 at 500 1000 ft",
}
CASES = NORMALIZATION | TYPING_ERRORS | COPIES | NEGATIONS | EXCLUSIONS | PERSONAL_DATA


@pytest.mark.parametrize(("text", "expected"), CASES.items(), ids=range(len(CASES)))
def test_words_of_a_text(pipeline, text, expected):
    assert read_words(pipeline, text) == [expected]


def test_a_text_does_not_depend_on_its_batch(pipeline):
    assert read_words(pipeline, "", *CASES, "Mr", "no", "twenty", "five") == [
        "",
        *CASES.values(),
        "mr",
        "no",
        "20",
        "five",
    ]
    assert read_words(pipeline) == []


@given(
    st.lists(st.sampled_from([*"ab1 \n.,>'&;#<-", "no ", "Mr ", "ten ", "\x02", "\x04", "\u00ad", "車"])).map("".join)
)
def test_any_text_pasted_again_reads_the_same(pipeline, text):
    text = f"fire {text} wall."
    once, twice, quoted = read_words(pipeline, text, f"{text}\n{text}", "\n> ".join([text] * 3))
    assert once == twice == quoted


@given(st.binary(max_size=40))
def test_any_bytes_give_valid_text(pipeline, data):
    assert "\x01" not in pipeline.tokenize(tf.constant([data])).join_texts().numpy()[0].decode()


def test_a_backbone_gets_the_remaining_words_as_written(pipeline):
    text = "<p>Mr Smith's van: NO fier (45.000 €), l'eau.</p>"
    joined = pipeline.tokenize(tf.constant([f"{text}\n{text}"])).join_texts()
    assert joined.numpy()[0].decode() == "Mr van: NO fier (45.000 €), l'eau."


def test_options_turn_masking_and_negation_off():
    pipeline = TextPipeline(PipelineConfig(mask_personal_data=False, mark_negation=False))
    assert read_words(pipeline, "Mr Smith has no fracture") == ["mr smith has no fracture"]


def test_no_is_a_preposition_in_portuguese_texts():
    pipeline = adapt_to(["o fogo foi para uma sala da casa"])
    assert read_words(pipeline, "fogo no telhado, não chuva") == ["fogo no telhado ¬chuva"]


def test_a_known_german_noun_does_not_continue_a_name():
    pipeline = adapt_to(["der Wasserschaden ist in der Küche"])
    assert read_words(pipeline, "als Frau Weber Wasserschaden meldete") == ["als frau wasserschaden meldete"]


def test_masked_names_stay_out_of_the_vocabulary():
    config = adapt_to(["Mr Okafor saw a flood", "Dear Zebulon, water"]).pipeline_config
    assert set(config.vocabulary.split()) == {"mr", "saw", "a", "flood", "dear", "water"}


@pytest.mark.parametrize(
    ("options", "message"), [({"exclude_patterns": ("(?<=a)b",)}, "RE2"), ({"exclude_terms": ("?!",)}, "no word")]
)
def test_invalid_exclusions_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        TextPipeline(PipelineConfig(**options))
