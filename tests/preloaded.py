"""The libraries that the fork server of `forks.py` imports once. Each child imports decoct's own modules."""

import gc
from importlib import import_module

from distill.host.allocation import reduce_garbage_collection
from distill.tracking.store import quiet

LIBRARIES = (
    *("onnx", "optuna", "scipy.optimize", "torch._dynamo"),
    *("mlflow.pyfunc", "mlflow.store.tracking.sqlalchemy_store"),
    *("transformers.models.auto.modeling_auto", "transformers.models.auto.tokenization_auto"),
    "transformers.models.bert.modeling_bert",
    "tests.databases",
)

reduce_garbage_collection()
with quiet():
    for name in LIBRARIES:
        import_module(name)
# Or a child's first collection would visit all of these objects, and so copy their pages.
gc.freeze()
