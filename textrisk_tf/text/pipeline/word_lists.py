"""The closed word classes that the pipeline acts on, case-folded. Changing a list changes stored models' scores."""

# By ISO 639-1 code. They identify the training texts' language, and a negation skips them.
FUNCTION_WORDS = {
    "en": "the a an of to in on at was were is are be been by for with from any his her its or",
    "de": "der die das den dem des ein eine einen einem einer im ist war wurde wurden mit von zu auf bei oder",
    "fr": "le la les un une de du des est été dans sur au aux avec pour par à ou",
    "es": "el la los las una del de fue es por con para al se",
    "it": "il lo gli una di della del è nel nella stato stata per con alla",
    "nl": "de het een van is werd zijn op met voor bij aan naar",
    "pt": "o os uma um do da dos das em na foi com para ao pelo pela",
}

NEGATION_CUES = """
    no not without w/o never none nor neither cannot denies dont didnt doesnt cant couldnt isnt wasnt werent
    nicht kein keine keinen keinem keiner keines keinerlei ohne nie niemals weder nein
    pas sans aucun aucune jamais ni non
    sin nunca ningún ninguna ninguno tampoco
    senza nessun nessuna nessuno né
    niet geen zonder nooit noch
    não nao sem nenhum nenhuma nem
"""
# Another language's function words, cues and conjunctions that are ordinary words in this one.
FALSE_FRIENDS = {
    "en": "car con die est met par pour van war",
    "de": "noch",
    "fr": "dont",
    "nl": "pas",
    "pt": "no",
}
# At the end of a clause, these negate the word before them.
POSTPOSED_CUES = "nicht niet pas none"
# Before a finding, these negate its subject too: "fracture not seen", "the roof was not damaged".
VERB_CUES = "not never nicht niet pas non não"
FINDINGS = """
    seen found noted observed detected present evident confirmed damaged injured hurt harmed affected involved
    gefunden festgestellt nachweisbar vorhanden beschädigt verletzt betroffen
    constaté constatée endommagé endommagée blessé blessée
    rilevato rilevata danneggiato danneggiata ferito ferita
    gevonden aanwezig beschadigd gewond
    encontrado encontrada danificado danificada ferido ferida
"""
# Conjunctions and pronouns that start a new clause. "Or" and its translations continue a negation.
CLAUSE_STARTERS = """
    and but however although though because while when which who that then so after before until except only
    causing resulting
    und aber jedoch sondern weil dass als dann nur
    et mais cependant car qui que puis quand
    y pero sino porque cuando aunque
    e ma però perché quando che
    en maar omdat toen dat
    mas porém
"""

# The word after one of these is a name, whatever else it could be.
TITLES = """
    mr mrs herr herrn frau mme mlle monsieur madame sra srta señor señora signor signora dhr mevr mevrouw meneer
    senhor senhora
"""
# A name may follow these, but so may an ordinary word: "DR" is also a door, and "MS" a disease.
NAME_INTRODUCERS = """
    ms miss dr prof sr sig dott dear hi hello hallo liebe lieber cher chère bonjour estimado estimada
    hola gentile ciao beste geachte prezado prezada olá
"""
# In upper case, a verb follows these more often than a name.
ROLES = "claimant insured policyholder"
SIGN_OFFS = """
    regards sincerely faithfully thanks cheers grüsse grüssen gruss cordialement salutations saludos atentamente saluti
    cordialmente groet groeten cumprimentos atenciosamente
"""
# The words that lead up to a sign-off, as in "Kind regards" and "Mit freundlichen Grüßen".
SIGN_OFF_MODIFIERS = """
    with kind kindest best warm warmest yours many mit freundlichen freundliche viele beste besten bien meilleures
    cordiales cordiali distinti met vriendelijke melhores
"""
NAME_PARTICLES = "van von der den de del della di da dos du la le al el bin ibn ten ter d'"

# Articles and pronouns of French and Italian that lose their vowel before another.
ELIDED_WORDS = "l d j m n s t c qu jusqu lorsqu un all dall dell nell sull quest quell"
