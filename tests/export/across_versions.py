"""Check that models cross between two environments. CI runs this; it is not collected as a test.

python -m tests.export.across_versions OTHER_PYTHON

The stored models are exported here and run there without textrisk_tf, then saved here and loaded there.
"""

import pickle
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from tests.graph_optimization import reduce_first_call_cost
from tests.serialization.test_stored_models import KINDS
from tests.support import NEWEST_STORED_FORMAT, STORED_MODELS_DIRECTORY, make_graph_inputs
from textrisk_tf import load
from textrisk_tf.export import SessionModel

CHECK_SCRIPT = """
import pickle, sys, numpy as np, tensorflow as tf, tensorflow_text
cases = pickle.load(open(sys.argv[1], "rb"))
for export_directory, _, inputs, expected in cases:
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], export_directory).signature_def["serving_default"]
        feeds = {signature.inputs[name].name: values for name, values in inputs.items()}
        outputs = session.run({name: tensor.name for name, tensor in signature.outputs.items()}, feeds)
        for name, actual in outputs.items():
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected[name], rtol=1e-5, atol=1e-7)
            else:
                assert actual.tolist() == expected[name], name
assert "textrisk_tf" not in sys.modules
import textrisk_tf
for _, model_path, inputs, expected in cases:
    actual = textrisk_tf.load(model_path).model_.predict(inputs)["lambda"]
    np.testing.assert_allclose(actual, expected["lambda"], rtol=1e-5)
print(len(cases), "exports and model files agree under TensorFlow", tf.__version__)
"""


def main(other_python):
    """Export and save the stored models, and check them with the interpreter `other_python`."""
    stored_directory = STORED_MODELS_DIRECTORY / str(NEWEST_STORED_FORMAT)
    cases = []
    with TemporaryDirectory() as directory:
        for kind in KINDS:
            model = load(stored_directory / f"{kind}.keras")
            model_path = Path(directory, f"{kind}.keras")
            inputs = make_graph_inputs(model, pd.read_csv(stored_directory / "rows.csv"), by_signature=True)
            model.save(model_path)
            version_directory = model.export(Path(directory, kind))
            with SessionModel(version_directory) as served:
                as_lists = [
                    {key: values.tolist() for key, values in arrays.items()} for arrays in (inputs, served.run(inputs))
                ]
            cases.append((str(version_directory), str(model_path), *as_lists))
        Path(directory, "cases").write_bytes(pickle.dumps(cases))
        subprocess.run([other_python, "-c", CHECK_SCRIPT, Path(directory, "cases")], check=True)


if __name__ == "__main__":
    # This process only supplies the files and the expected outputs. The other has TensorFlow's default options.
    reduce_first_call_cost()
    main(sys.argv[1])
