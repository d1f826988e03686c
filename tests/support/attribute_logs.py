"""A simulated log whose retries succeed at a known rate for each customer."""

import numpy as np
import pandas as pd

from recoup.pipelines.ingest import read_log
from tests.support.records import START


def billed(retry_rates, retries=4, months=1, seed=0):
    """A frame of attempts, with each one's `customer` number and whether its payment was `paid`."""
    random, parts = np.random.default_rng(seed), []
    active = np.arange(len(retry_rates))
    for month in range(months):
        owing, rows = active, []
        for retry in range(retries + 1):
            succeeded = random.random(len(owing)) < (retry_rates[owing] if retry else 0.6)
            days = 30 * month + owing % 30 + 2 * retry
            rows.append(pd.DataFrame({"customer": owing, "succeeded": succeeded, "days": days}))
            owing = owing[~succeeded]
        part = pd.concat(rows)
        parts.append(part.assign(month=month, paid=~part["customer"].isin(owing)))
        active = np.setdiff1d(active, owing)
    frame = pd.concat(parts, ignore_index=True)
    names = frame["customer"].astype(str)
    return frame.assign(
        attempt_id="a" + frame.index.astype(str),
        payment_id="in" + names + "_" + frame["month"].astype(str),
        payment_method_id="pm" + names,
        customer_id="cus" + names,
        attempted_at=START + pd.to_timedelta(frame["days"] - 200, "D"),
        status=np.where(frame["succeeded"], "succeeded", "failed"),
        response_code=np.where(frame["succeeded"], None, "51"),
        amount_minor=2000,
        currency="USD",
        network="visa",
    )


def log_with(frame, **attributes):
    return read_log(frame.assign(**{f"attributes.{n}": one for n, one in attributes.items()}))
