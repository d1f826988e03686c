import numpy as np

from recoup.model.predictor import FeatureTable, add_margins, build_predictor


def margins_of(spec, names, rows, varies):
    """The predictor's output for each row of the features `names`."""
    table, margins = FeatureTable.allocate(varies, len(rows)), np.zeros(len(rows), np.float32)
    table.values[:] = rows.T
    add_margins(build_predictor(spec, names), table, margins)
    return margins
