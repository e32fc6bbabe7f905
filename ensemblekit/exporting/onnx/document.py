"""`ek.export`: the inputs, the model and the outputs, as one file."""

import json
from typing import Any

import numpy as np

from ensemblekit.base.errors import EnsembleKitError
from ensemblekit.base.files import PathLike, atomic_write, check_destination
from ensemblekit.base.version import __version__
from ensemblekit.exporting.onnx.formula import formula_of, maker_of, refusal
from ensemblekit.exporting.onnx.graph import ML, Graph, Value
from ensemblekit.exporting.onnx.inputs import add_features
from ensemblekit.exporting.onnx.links import recognise_choice
from ensemblekit.model.trained import TrainedModel
from ensemblekit.table.columns import Table
from ensemblekit.workflows.predicting import as_model

_OPSETS = {"": 21, ML: 5}
_IR_VERSION = 10  # the oldest that has these opsets, so that older runtimes load the file
_MAX_BYTES = 2**31 - 2**20  # of a protocol buffer


def export(model: TrainedModel | PathLike, path: PathLike) -> None:
    """Write a tree ensemble as ONNX, or refuse it, naming the part that ONNX could not reproduce.

    Args:
        model: A trained model, or the path of a saved one.
        path: The file to write.
    """
    model = as_model(model)
    check_destination(path, [model.file])
    graph, schema = Graph(), model.schema
    formula = formula_of(model.fitted, model.spec.model, schema.features)
    if further := model.extra_outputs(_one_row(model)):
        raise refusal(*_maker(model), f"gives further outputs ({', '.join(further)}), which would be lost")
    outputs = formula.write(add_features(graph, schema))
    if schema.classes is not None:
        _add_classes(graph, model, outputs)
    else:
        if model.never_negative:
            outputs = outputs.apply("Max", 0.0)
        if schema.needs_exposure:
            outputs *= graph.input(schema.exposure or "exposure", np.float64, 1)
        graph.output("prediction", outputs.apply("Squeeze", np.ones(1, np.int64)), np.float64)
    content = _serialised(graph, model)
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


def _maker(model: TrainedModel) -> tuple[str, object]:
    return maker_of(model.ensemble or model.fitted, model.spec.model)


def _one_row(model: TrainedModel) -> Table:
    return Table.of(np.zeros((1, len(model.schema.features))), model.schema.features)


def _add_classes(graph: Graph, model: TrainedModel, outputs: Value) -> None:
    classes = np.asarray(model.classes)
    if (factors := recognise_choice(model.fitted.decide, len(classes))) is None:
        raise refusal(*_maker(model), "chooses labels by more than a weight for each class")
    if model.has_probabilities:
        graph.output("probabilities", outputs, np.float64, len(classes))
    codes = (outputs * factors).apply("ArgMax", axis=1, keepdims=0)
    graph.output("label", graph.apply("Gather", classes, codes), classes.dtype)


def _serialised(graph: Graph, model: TrainedModel) -> bytes:
    helper, schema = graph.onnx.helper, model.schema
    if sum(each.ByteSize() for each in [*graph.nodes, *graph.constants]) > _MAX_BYTES:
        raise EnsembleKitError("This model is past ONNX's limit of 2 GB. Fit fewer or smaller trees.")
    document = helper.make_model(
        helper.make_graph(graph.nodes, "ensemblekit", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*each) for each in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="ensemblekit",
        producer_version=__version__,
    )
    described: dict[str, Any] = {
        "columns": [rule.name for rule in schema.columns if rule.is_feature],
        "categories": {each.name: each.categories for each in schema.features if each.categories},
        "classes": [] if schema.classes is None else schema.classes.tolist(),
    }
    helper.set_model_props(document, {key: json.dumps(value) for key, value in described.items()})
    return bytes(document.SerializeToString())
