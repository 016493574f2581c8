"""Docstring inheritance, so that each estimator argument is documented only on the class that declares it."""

import inspect
import re

_ARGS_SECTION_PATTERN = re.compile(r"^Args:\n((?: {4}.*\n)+)", re.MULTILINE)


def with_inherited_arguments[Class: type](estimator_class: Class) -> Class:
    """Complete the Args section of a class's docstring with those of its bases."""
    docstrings = [
        inspect.cleandoc(vars(base).get("__doc__") or "") + "\n" for base in reversed(estimator_class.__mro__)
    ]
    arguments = "".join(_ARGS_SECTION_PATTERN.findall("".join(docstrings)))
    estimator_class.__doc__ = _ARGS_SECTION_PATTERN.sub(lambda _: f"Args:\n{arguments}", docstrings[-1])
    return estimator_class
