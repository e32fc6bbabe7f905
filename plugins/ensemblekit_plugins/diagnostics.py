"""Tables that show how a fitted ensemble works on some rows."""

import ensemblekit as ek


def boosting_tables(model: ek.EnsembleModel, rows: ek.Rows) -> ek.Tables:
    history = model.history
    return {"Each round's edge": {name: history[name] for name in ("round", "edge") if name in history}}


def bagging_tables(model: ek.EnsembleModel, rows: ek.Rows) -> ek.Tables:
    names = [name for name in model.history if name.startswith("out_of_bag")]
    return {"Out of bag": {name: model.history[name] for name in ["round", *names]}} if names else {}
