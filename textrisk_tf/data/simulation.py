"""Simulated claim notes with specified effects, for testing what a model recovers."""

import numpy as np
import pandas as pd

PLANTED_TERMS = {
    "ambulance": 3.0,
    "overturned": 2.5,
    "motorway": 2.0,
    "airbags": 1.8,
    "speeding": 1.7,
    "icy": 1.6,
    "cosmetic": 0.5,
    "parked": 0.5,
    "reversing": 0.55,
    "scuff": 0.6,
}
REGION_EFFECTS = {"city": 1.25, "coast": 1.0, "rural": 0.8}

_PEOPLE = "driver claimant insured passenger witness neighbour courier cyclist colleague tenant owner motorist".split()
_VEHICLES = "van hatchback saloon pickup lorry taxi coupe estate minibus trailer camper scooter".split()
_COLORS = "red blue grey silver white black green brown yellow beige orange purple".split()
_LOCATIONS = """
    junction roundabout bridge garage depot school market station harbour tunnel crossing library bakery stadium
    church farm hotel factory museum cinema warehouse clinic airport college pharmacy theatre quarry
""".split()
_CAR_PARTS = """
    bumper bonnet door mirror wing boot grille headlamp windscreen wheel tailgate sill roof fender exhaust aerial
    hubcap wiper radiator axle
""".split()
_ACTIONS = """
    reported described confirmed photographed mentioned noted recalled sketched disputed explained recorded reviewed
    checked inspected queried listed
""".split()
_DOCUMENTS = """
    form statement invoice estimate receipt diagram licence certificate letter email schedule voucher logbook
    summary questionnaire reminder quotation booking
""".split()
_TIMES = """
    Monday Tuesday Wednesday Thursday Friday Saturday Sunday January February March April June July August September
    October November December
""".split()
_MANNERS = """
    promptly briefly later again politely yesterday today twice finally already carefully separately verbally
    formally quickly eventually
""".split()
_CHANGES = "posted signed scanned filed returned requested forwarded amended received copied stamped archived".split()
_DIRECTIONS = "north south east west left right uphill downhill homeward onward".split()
_WORDS_BY_SLOT = {
    "person": _PEOPLE,
    "vehicle": _VEHICLES,
    "color": _COLORS,
    "location": _LOCATIONS,
    "car_part": _CAR_PARTS,
    "action": _ACTIONS,
    "document": _DOCUMENTS,
    "time": _TIMES,
    "manner": _MANNERS,
    "change": _CHANGES,
    "direction": _DIRECTIONS,
}
_SENTENCE_TEMPLATES = [
    "The {person} {action} a collision near the {location} in {time}",
    "A {color} {vehicle} was heading {direction} past the {location}",
    "Our {person} {manner} {action} damage to the {car_part}",
    "The {document} was {change} {manner}",
    "Contact was between the {car_part} and a {color} {vehicle}",
    "{time}: {document} {change} by the {person}",
    "No {document} has been {change} for the {vehicle} yet",
    "Handler {action} the {car_part} outside the {location}",
]
# Templates are drawn independently of the keyword, so they carry no effect.
_KEYWORD_TEMPLATES = [
    "{sentence}, {keyword}",
    "{sentence} ({keyword})",
    "{keyword}: {sentence}",
    "{sentence} - {keyword}",
]
_NEUTRAL_KEYWORDS = """
    daylight dusk drizzle cloudy breezy queue signposted roadworks detour dashcam leased financed imported serviced
    commuting shopping holiday errand renewal excess broker portal voicemail callback translator postcode reference
    duplicate pending routine
""".split()


def simulate_claims(rows: int = 6000, seed: int = 0) -> pd.DataFrame:
    """Simulate claim notes and rating factors whose true effects are known.

    The true rate is 0.9 × `years` × exp(0.01 × (`speed` − 50)), times the region's entry in `REGION_EFFECTS` and the
    multiplier of each of `PLANTED_TERMS` that the note has.

    Args:
        rows: The number of rows.
        seed: The random seed.

    Returns:
        A frame of `note`, `speed`, `region`, `years`, `true_rate`, and a Poisson count `claims` with that mean.
    """
    generator = np.random.default_rng(seed)
    keywords = np.array([*PLANTED_TERMS, *_NEUTRAL_KEYWORDS])
    keyword_probabilities = np.where(np.isin(keywords, list(PLANTED_TERMS)), 0.09, 0.04)
    has_keyword = generator.random((rows, len(keywords))) < keyword_probabilities
    frame = pd.DataFrame(
        {
            "note": [_generate_note(list(keywords[mask]), generator) for mask in has_keyword],
            "speed": generator.integers(10, 91, rows),
            "region": generator.choice(list(REGION_EFFECTS), rows),
            "years": generator.uniform(0.5, 3.0, rows).round(2),
        }
    )
    text_multiplier = np.exp(has_keyword[:, : len(PLANTED_TERMS)] @ np.log(list(PLANTED_TERMS.values())))
    covariate_multiplier = frame["region"].map(REGION_EFFECTS).astype(float) * np.exp(0.01 * (frame["speed"] - 50))
    frame["true_rate"] = 0.9 * frame["years"] * text_multiplier * covariate_multiplier
    frame["claims"] = generator.poisson(frame["true_rate"])
    return frame


def _generate_note(keywords: list[str], generator: np.random.Generator) -> str:
    def draw_choice(choices: list[str]) -> str:
        return choices[generator.integers(len(choices))]

    def generate_sentence() -> str:
        template = draw_choice(_SENTENCE_TEMPLATES)
        return template.format(**{slot: draw_choice(words) for slot, words in _WORDS_BY_SLOT.items()})

    sentence_count = max(int(generator.integers(2, 6)), len(keywords))
    sentences = [generate_sentence() for _ in range(sentence_count)]
    for index, keyword in zip(generator.permutation(sentence_count), keywords, strict=False):
        sentences[index] = draw_choice(_KEYWORD_TEMPLATES).format(sentence=sentences[index], keyword=keyword)
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)
