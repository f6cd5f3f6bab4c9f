"""The order of the columns of a table that has no names."""

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array

USUAL_ORDERS = ("txyp", "xypt", "xytp", "tpxy")


def infer_order(table: Array, place: str, bad_rows: int = 0) -> str:
    """Returns the first usual order in which time rises and polarity has two values, but for
    `bad_rows`."""

    @np.errstate(invalid="ignore")  # a time of infinity is refused later
    def fits(order: str) -> bool:
        t, p = (table[:, order.index(key)].astype(float) for key in "tp")
        rises = (np.maximum.accumulate(t) - t).max() <= np.ptp(t) / 4
        rises |= (np.diff(t) < 0).sum() <= bad_rows
        return bool(rises and (~np.isin(p, (-1, 0, 1))).sum() <= bad_rows)

    if found := next(filter(fits, USUAL_ORDERS if table.shape[1] == 4 else ()), None):
        return found
    raise NeurodeployError(
        f"{place}: its {table.shape[1]} columns have no names, and no usual order has a rising "
        "time and a polarity of 0/1 or -1/1. Give the order with --columns, such as x,y,p,t."
    )


def places_in(order: str) -> dict[str, int]:
    """Returns the place of each column that an order such as "x-ypt" names."""
    return {key: place for place, key in enumerate(order) if key != "-"}
