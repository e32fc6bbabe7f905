"""`ek.export`: the inputs, the model and the outputs, as one file."""

import json
from typing import Any

import numpy as np

from ensemblekit.base.errors import EnsembleKitError
from ensemblekit.base.files import PathLike, atomic_write, check_destination
from ensemblekit.base.version import __version__
from ensemblekit.exporting.formulas import formulas_of
from ensemblekit.exporting.onnx.graph import ML, Graph
from ensemblekit.exporting.onnx.inputs import add_features
from ensemblekit.exporting.onnx.operations import Operations
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.expression import interpret, interpret_all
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
    graph, schema, described = Graph(), model.schema, model.description
    formulas, features = formulas_of(model, "ONNX"), add_features(graph, schema)
    roles = ["exposure"] * described.rates + ["offset"] * described.offset
    inputs = {role: graph.input(schema.inputs[role] or role, np.float64, 1) for role in roles}
    operations = Operations(features, inputs)
    if formulas.codes is not None and schema.classes is not None:
        outputs, codes = interpret_all([formulas.outputs, formulas.codes], operations)
        if model.has_probabilities:
            graph.output("probabilities", outputs, np.float64, len(schema.classes))
        codes = codes.apply("Cast", to=graph.onnx.TensorProto.INT64)
        graph.output("label", graph.apply("Gather", schema.classes, codes), schema.classes.dtype)
    else:
        outputs = interpret(formulas.outputs, operations)
        outputs = outputs * inputs["exposure"] if described.rates else outputs
        for k, name in enumerate(described.names):
            graph.output(name, operations.columns(outputs, k), np.float64)
    content = _serialised(graph, model)
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)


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
