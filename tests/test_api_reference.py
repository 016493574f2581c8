import doctest
import importlib
import inspect
import re

import keras
import pytest

from tests.hub import download_hub_file
from tests.support import PROJECT_ROOT

REFERENCE = (PROJECT_ROOT / "docs" / "reference.rst").read_text()


def iter_public_names():
    """Yield every function and class of the reference's modules, and the methods of all but the Keras keras_names."""
    for name in re.findall(r"automodule:: (\S+)", REFERENCE):
        if name.endswith("spark") and not importlib.util.find_spec("pyspark"):
            continue
        module = importlib.import_module(name)
        defined_names = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
        for key in getattr(module, "__all__", defined_names):
            if not key.startswith("_") and callable(value := getattr(module, key)):
                yield key, value
                if not name.endswith(("models", "layers", "losses")):
                    for member, method in inspect.getmembers(value, inspect.isfunction):
                        if not member.startswith("_") and method.__module__.startswith("textrisk_tf"):
                            yield f"{key}.{member}", method


PUBLIC = dict(iter_public_names())


def test_every_public_name_states_its_arguments_and_its_result():
    undocumented = []
    for name, value in PUBLIC.items():
        text = inspect.cleandoc(value.__doc__ or "")
        if inspect.isclass(value) and issubclass(value, Exception) or "the arguments of `" in text:
            assert text, name
            continue
        described = set(re.findall(r"\w+", " ".join(re.findall(r"(?m)^ {4}([\w*, ]+):", text))))
        signature = inspect.signature(value.__init__ if inspect.isclass(value) else value)
        undocumented += [
            f"{name}({parameter})" for parameter in signature.parameters.keys() - described - {"self", "kwargs"}
        ]
        has_result = issubclass(value, keras.Layer) if inspect.isclass(value) else signature.return_annotation
        undocumented += [f"{name}'s result"] if has_result and "Returns:" not in text else []
    assert not undocumented


def test_the_reference_lists_every_keras_layer_and_model():
    keras_names = [name for name, value in PUBLIC.items() if re.search(r"\.(layers|models)\.", value.__module__)]
    assert keras_names and not [name for name in keras_names if f":: {name}\n" not in REFERENCE]


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")])
def test_examples_give_their_stated_output(name):
    if name == "RiskBERTRegressor":
        download_hub_file("sentence-transformers/all-MiniLM-L6-v2", "config.json")
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, dict(PUBLIC), name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_every_estimator_has_an_example():
    assert all(
        ">>>" in value.__doc__ for value in PUBLIC.values() if inspect.isclass(value) and hasattr(value, "set_params")
    )
