"""What the tests that use Hugging Face's models share."""

import pytest
from huggingface_hub import hf_hub_download

EUROPEAN_TEXTS = [
    "Beim Rückwärtsfahren stieß der Lkw gegen das Garagentor; Schadenhöhe ca. 12.000 €.",
    "Dégât des eaux : l’assuré a constaté une fuite près du chauffe-eau, « à 8 h 30 ».",
]


def download_hub_file(name, file):
    try:
        return hf_hub_download(name, file)
    except OSError as error:
        pytest.skip(f"needs huggingface.co: {type(error).__name__}")
