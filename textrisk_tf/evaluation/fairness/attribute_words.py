"""The words that state a sex, an age or an origin, case-folded. No score depends on these lists."""

from functools import cache

SEX_WORDS = frozenset(
    """
    he him his himself she her hers herself male males female females man men woman women boy boys girl girls lady
    ladies gentleman mr mrs ms husband wife widow widower mother father mum mom dad daughter sister brother girlfriend
    boyfriend grandmother grandfather aunt uncle housewife pregnant pregnancy maternity transgender yom yof
    herr herrn frau mann ehefrau ehemann schwanger männlich weiblich
    monsieur madame mme mlle homme femme épouse époux
    señor señora sra hombre mujer esposa esposo embarazada
    signor signora uomo donna moglie marito incinta
    dhr mevr mevrouw meneer vrouw zwanger
    senhor senhora homem mulher grávida
    """.split()
)
AGE_WORDS = frozenset(
    """
    age aged elderly pensioner pensioners retired retiree geriatric young youth youths teen teens teenage teenager
    teenagers adolescent juvenile child children toddler infant baby newborn
    rentner rentnerin senioren jährige jähriger jugendliche jugendlicher
    âgé âgée retraité retraitée enfant anciano anciana jubilado jubilada niño niña
    anziano anziana pensionato pensionata bambino bambina bejaarde gepensioneerde idoso idosa criança
    """.split()
)
# The age words that describe animals and things too, as in "young trees" and "aged pipes".
AGE_ADJECTIVES = frozenset({"aged", "juvenile", "young"})
# An age with its number, as in "78yof" and "35歳", or the words that follow the number.
AGE_PATTERN = (
    r"\d+ ?(?:y/?o[mf]?|yrs?|mo[mf])|y/o|(?:years?|yrs?|months?) old|years of age|\d* ?歳|\d+ (?:ans|años|anni)"
)
# An origin or an age adjective describes a person if it is near one of these.
PERSON_WORDS = frozenset(
    """
    claimant insured policyholder customer client driver passenger pedestrian cyclist patient pt employee worker
    tenant resident owner witness person people family national citizen passport born descent origin accent
    occupant motorist rider student adult son speak speaks spoke speaking speaker interpreter
    """.split()
).union(SEX_WORDS, AGE_WORDS)
# Countries and languages that are also ordinary words.
AMBIGUOUS_ORIGINS = frozenset("afar chad china ewe georgia guinea jersey jordan latin polish reunion turkey".split())
_OTHER_ORIGINS = """
    african american arab asian british caucasian filipino foreigner gypsy hispanic immigrant jewish latina latino
    lebanese migrant muslim nationality peruvian refugee roma scottish senegalese sudanese swiss afghan ausländer
""".split()


@cache
def load_origin_words() -> frozenset[str]:
    """Return Faker's English names of countries and languages, and the regular adjectives of those countries."""
    from faker.providers import person
    from faker.providers.address import en

    countries = [name.lower() for name in en.Provider.countries]
    adjectives = [name + suffix for name in countries for suffix in ("n", "i", "ian")]
    adjectives += [name[:-1] + suffix for name in countries for suffix in ("an", "ian")]
    return frozenset([*countries, *adjectives, *map(str.lower, person.Provider.language_names), *_OTHER_ORIGINS])
