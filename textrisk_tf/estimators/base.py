"""The base class of the estimators: fitting, saving and scikit-learn's protocols."""

import hashlib
import json
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import joblib
import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from textrisk_tf.atomic_io import PathLike
from textrisk_tf.components import LEARNERS, Learner
from textrisk_tf.components.neural.callbacks import TrainingCallbacks
from textrisk_tf.components.neural.checkpoints import CheckpointDirectory
from textrisk_tf.dataset.column_roles import normalize_column_names
from textrisk_tf.dataset.fit_settings import CommonSettings, Preset, RegressionSettings
from textrisk_tf.dataset.loading import load_dataset
from textrisk_tf.dataset.previous_fit import MAX_SPLITS
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.stacking import GLM_COMPONENTS
from textrisk_tf.errors import InputError, require_choice, require_positive
from textrisk_tf.estimators.fit_log import log_dataset, log_results
from textrisk_tf.estimators.outcome_checks import require_counts, warn_unless_proportional
from textrisk_tf.estimators.refit import inherit_settings, load_previous_model
from textrisk_tf.estimators.training import build_model, fit_ensemble
from textrisk_tf.estimators.training_metadata import build_card, compute_data_fingerprint, get_library_versions
from textrisk_tf.export import export_model
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.logging_config import log_to_stdout
from textrisk_tf.models import RiskModel
from textrisk_tf.schema.frames import as_frame, as_names, has_column_names
from textrisk_tf.serialization.model_file import deserialize_model, save_model, serialize_model

# The arguments that may differ between an interrupted fit and the one that resumes it.
_SETTINGS_IGNORED_ON_RESUME = ("verbose", "checkpoint")


@dataclass(kw_only=True, eq=False, repr=False)
class RiskEstimator(CommonSettings, FittedModel, BaseEstimator):
    """The base of the estimators. After `fit`, `model_` is the Keras model."""

    # The class name that is stored in the card. A user's subclass inherits it.
    kind: ClassVar[str]
    # The presets, by value of the `preset` argument.
    presets: ClassVar[Mapping[str | None, Preset]]
    needs_text: ClassVar[bool] = False

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        validation_data: Any = None,
        groups: Any = None,
        init_model: Any = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
    ) -> Self:
        """Fit the model to a table.

        Args:
            X: A pandas, Polars or Arrow table with the columns that the settings name.
            y: The outcomes, one column for each target, or the names of such columns in `X`. A classifier takes one
                column of labels.
            sample_weight: Each row's precision, such as the number of claims behind an average, as in statsmodels'
                `var_weights`.
            validation_data: The rows to hold out: `(X, y)`, `(X, y, sample_weight)`, or a frame that holds the targets
                too.
            groups: Each row's group, instead of the `group` column, followed by those of any validation rows.
            init_model: A fitted estimator, or the path of its file, to start from. `X` has its rows as well as the new
                ones, and arguments left at their defaults take its values.
            callbacks: Keras callbacks, such as `CSVLogger` or `TensorBoard`. They see the epochs of all the networks as
                one run, and `stop_training` ends the current training stage.

        Returns:
            The estimator itself.
        """
        self._reject_iterators()
        y = self._convert_targets(y)
        validation_data = self._convert_validation_data(validation_data)
        estimator = self
        previous_model = None
        if init_model is not None:
            previous_model = load_previous_model(init_model, self.kind)
            estimator = self._inherit_settings(previous_model.card["settings"])
            y = list(previous_model.schema.outcomes) if y is None else y
        with TrainingCallbacks(callbacks) as training_callbacks:
            self.model_ = estimator._fit_model(
                X, y, sample_weight, validation_data, groups, previous_model, training_callbacks
            )
        if callbacks and not training_callbacks.stage_count:
            warnings.warn("callbacks were not called, since the model has no component 'han' or 'bert'.", stacklevel=2)
        return self

    def _reject_iterators(self) -> None:
        """Raise `InputError` for an argument that its first use would exhaust, before it is stored in the card."""
        for name, value in self.get_params(deep=False).items():
            if isinstance(value, Iterator):
                raise InputError(f"{name} must be a list, not an iterator, which can be read only once. Use list(...).")

    def _convert_targets(self, y: Any) -> Any:
        """Return `y` in the form that `load_dataset` takes."""
        return y

    def _convert_validation_data(self, validation_data: Any) -> Any:
        """Return `validation_data` in the form that `load_dataset` takes."""
        if not isinstance(validation_data, tuple | list):
            return validation_data
        if len(validation_data) not in (2, 3):
            raise InputError(
                "validation_data must be (X, y), (X, y, sample_weight) or a frame that holds the targets too, not a "
                f"{type(validation_data).__name__} of length {len(validation_data):,}."
            )
        return (validation_data[0], self._convert_targets(validation_data[1]), *validation_data[2:])

    def _inherit_settings(self, previous_settings: Mapping[str, Any]) -> Self:
        """Return a copy that has the previous model's value of each argument that is at its default."""
        defaults = {field.name: field.default for field in fields(self)}
        estimator = object.__new__(type(self))
        estimator.__dict__.update(
            vars(self), **inherit_settings(previous_settings, self._serialize_settings(), defaults)
        )
        return estimator

    def _fit_model(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        validation_data: Any,
        groups: Any,
        previous_model: RiskModel | None,
        callbacks: TrainingCallbacks,
    ) -> RiskModel:
        config = self._get_config()
        preset = self._get_preset()
        self._validate_learner_settings(preset)
        with log_to_stdout(enabled=self.verbose):
            n_splits = self._count_splits(preset)
            dataset = load_dataset(
                config, preset, X, y, sample_weight, groups, validation_data, n_splits, previous_model
            )
            learners = self._build_learners(preset, dataset, callbacks)
            log_dataset(dataset)
            if config.family is None:
                require_counts(dataset)

            ensemble = fit_ensemble(dataset, learners, preset)
            model = build_model(ensemble, preset)
            feature_names = _get_feature_names(X, dataset.schema.first_text)
            model.set_card(build_card(model, ensemble, self.kind, self._serialize_settings(), feature_names))
            log_results(model.card)
        warn_unless_proportional(ensemble.dataset, ensemble.out_of_fold_eta)
        return model

    def _count_splits(self, preset: Preset) -> int:
        """Return the `n_splits` of `make_splits`."""
        if preset.is_published:
            return 0 if GLM_COMPONENTS.issuperset(preset.components) else 1
        return int(self.n_splits)

    def save(self, path: PathLike) -> None:
        """Write the one file that `load` and `keras.models.load_model` read.

        Args:
            path: The file's name, which must end in `.keras`.
        """
        save_model(self._get_fitted_model(), path)

    def export(self, folder: PathLike) -> Path:
        """Write the next numbered SavedModel version, for TF-Serving.

        Args:
            folder: The directory that holds the model's versions.

        Returns:
            The new version's directory.
        """
        return export_model(self._get_fitted_model(), folder)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns of the table passed to `fit`, if it named them. Scoring needs only `schema_.columns`."""
        names = self.card_["feature_names"]
        if isinstance(names, int):
            raise AttributeError("The estimator was fitted on a table without column names.")
        return np.array(names, object)

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the table passed to `fit`."""
        names = self.card_["feature_names"]
        return names if isinstance(names, int) else len(names)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.input_tags.dict = True
        tags.input_tags.one_d_array = self.needs_text
        tags.input_tags.two_d_array = not self.needs_text
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_"] = serialize_model(self._get_fitted_model())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            state = state | {"model_": deserialize_model(state["model_"])}
        super().__setstate__(state)

    def _convert_to_frame(self, X: Any) -> pd.DataFrame:
        frame = super()._convert_to_frame(X)
        is_positional = isinstance(self.card_["feature_names"], int) and not has_column_names(X)
        if is_positional and frame.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                "features as input."
            )
        return frame

    def _get_config(self) -> RegressionSettings:
        """Return the settings that `load_dataset` takes."""
        raise NotImplementedError

    def _get_preset(self) -> Preset:
        """Validate the general arguments, and return the selected preset with any `components` applied."""
        preset_name = self._get_config().preset
        require_choice("preset", preset_name, self.presets)
        require_positive(min_sources=self.min_sources)
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed must lie between 0 and {2**32 - 1}, not {self.seed}.")
        if self.n_splits not in range(1, MAX_SPLITS + 1):
            raise InputError(f"n_splits must be a whole number from 1 to {MAX_SPLITS}, not {self.n_splits}.")
        preset = self.presets[preset_name]
        if self.components is None:
            return preset
        component_names = as_names(self.components)
        if preset.is_published or not component_names:
            raise InputError("components must name at least one, and cannot change a paper's preset.")
        for name in component_names:
            require_choice("Each component", name, LEARNERS)
        return replace(preset, components=tuple(component_names))

    def _validate_learner_settings(self, preset: Preset) -> None:
        """Construct the preset's learners, so that an invalid argument is reported before the table is parsed."""
        _create_learners(_sort_components(preset), preset, self.get_params(deep=False))

    def _build_learners(
        self, preset: Preset, dataset: Dataset, callbacks: TrainingCallbacks | None = None
    ) -> dict[str, Learner]:
        """Return the learners that apply to `dataset` by component name, in the order of fitting."""
        component_names = self._select_components(_sort_components(preset), dataset)
        arguments = self.get_params(deep=False) | {"callbacks": callbacks}
        if directory := arguments.get("checkpoint"):
            arguments["checkpoints"] = CheckpointDirectory(Path(directory), self._compute_fit_fingerprint(dataset))
        return _create_learners(component_names, preset, arguments)

    def _compute_fit_fingerprint(self, dataset: Dataset) -> str:
        """Return a hash of everything that must be unchanged for a fit to resume from a checkpoint."""
        settings = {
            name: value for name, value in self._serialize_settings().items() if name not in _SETTINGS_IGNORED_ON_RESUME
        }
        identity = [
            settings,
            compute_data_fingerprint(dataset),
            joblib.hash([dataset.splits.folds, dataset.splits.test_indices]),
            dataset.previous and joblib.hash(dataset.previous.model.get_weights()),
            get_library_versions(),
        ]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()

    def _select_components(self, component_names: list[str], dataset: Dataset) -> list[str]:
        """Return `component_names`, without the text components if `dataset` has no text.

        Raises:
            InputError: If a required component has no text, or a covariate needs the absent component "linear".
        """
        schema = dataset.schema
        text_components = [name for name in component_names if LEARNERS[name].needs_text]
        if text_components and not schema.texts and (self.needs_text or self.components is not None):
            raise InputError(
                f"The component '{text_components[-1]}' needs a text (--text, or text= in Python). For covariates "
                "alone, use the GLM (--model glm) or the default (--model auto)."
            )
        if "linear" not in component_names:
            linear_only_names = [column.name for column in schema.numeric if column.trend or column.monotone]
            linear_only_names += [column.name for column in schema.categorical if column.credibility]
            unsupported_names = schema.covariates if component_names == ["ngrams"] else linear_only_names
            for name in unsupported_names:
                raise InputError(
                    f"Only the component 'linear' can take the covariate '{name}' here. Add it to the components."
                )
        return [name for name in component_names if schema.texts or name not in text_components]

    def _serialize_settings(self) -> dict[str, Any]:
        """Return the arguments as JSON values. A subclass's are omitted, since `load` cannot pass them."""
        library_class = next(base for base in type(self).__mro__ if "kind" in vars(base))
        settings = normalize_column_names({field.name: getattr(self, field.name) for field in fields(library_class)})
        return json.loads(json.dumps(settings, default=_to_json_value))


def _sort_components(preset: Preset) -> list[str]:
    """Return the preset's component names in the order of fitting."""
    return [name for name in LEARNERS if name in preset.components]


def _create_learners(component_names: list[str], preset: Preset, arguments: Mapping[str, Any]) -> dict[str, Learner]:
    """Return a learner for each name. A field takes the argument of the same name, or else the preset's value."""
    common_defaults = {"as_published": preset.is_published, "is_alone": len(component_names) == 1}
    overrides = {name: value for name, value in arguments.items() if value is not None}
    learners = {}
    for name in component_names:
        learner_class = LEARNERS[name]
        settings = {**common_defaults, **preset.learner_settings.get(name, {}), **overrides}
        field_names = [field.name for field in fields(learner_class) if field.name in settings]
        learners[name] = learner_class(**{field_name: settings[field_name] for field_name in field_names})
    return learners


def _get_feature_names(X: Any, text_name: str | None) -> list[str] | int:
    """Return the column names of `X` if they are all strings, and otherwise the number of columns."""
    columns = as_frame(X, text_name).columns
    return list(columns) if has_column_names(X) and columns.inferred_type == "string" else len(columns)


def _to_json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return as_names(value) if isinstance(value, Collection) else str(value)
