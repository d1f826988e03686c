"""The speed baseline: an audit, a dataset and training in plain pandas and XGBoost.

Usage: plain_pandas.py audit LOG | dataset LOG OUT | train LOG DATASET
"""

import sys

import pandas as pd

NEVER_RETRY = ["04", "07", "12", "14", "15", "41", "43", "46", "57", "R0", "R1", "R3"]


def read(path):
    log = pd.read_csv(path, dtype={"response_code": str, "advice_code": str, "decline_code": str})
    log["attempted_at"] = pd.to_datetime(log["attempted_at"], utc=True, format="ISO8601")
    log["failed"] = (log["status"] == "failed").astype(int)
    return log


def with_counters(log):
    log = log.sort_values(["payment_method_id", "attempted_at"], ignore_index=True)
    by_card = log.groupby("payment_method_id")
    for name, span in (("declines_24h", "24h"), ("declines_30d", "30D")):
        counts = by_card.rolling(span, on="attempted_at", closed="left")["failed"].sum()
        log[name] = counts.fillna(0).to_numpy()
    by_payment = log.groupby("payment_id")
    log["retry"] = by_payment.cumcount()
    log["gap"] = by_payment["attempted_at"].diff().dt.total_seconds()
    log["last_code"] = by_payment["response_code"].shift()
    return log


def audit(log):
    log = with_counters(log)
    visa = (log["network"] == "visa") & (log["declines_30d"] >= 15)
    mastercard = (log["network"] == "mastercard") & (
        (log["declines_24h"] >= 10) | (log["declines_30d"] >= 35)
    )
    return (visa | mastercard | log["last_code"].isin(NEVER_RETRY)).sum()


def dataset(log):
    log = with_counters(log).sort_values(["customer_id", "attempted_at"], ignore_index=True)
    by_customer = log.groupby("customer_id")
    for name, span in (("failure_rate_90d", "90D"), ("failure_rate_365d", "365D")):
        log[name] = (
            by_customer.rolling(span, on="attempted_at", closed="left")["failed"].mean().to_numpy()
        )
    for zone, rows in log.groupby("timezone"):
        local = rows["attempted_at"].dt.tz_convert(zone).dt
        log.loc[rows.index, ["hour", "weekday", "day"]] = pd.concat(
            [local.hour, local.day_of_week, local.day], axis=1
        ).to_numpy()
    return log[log["retry"] > 0]


def train(dataset_path):
    import xgboost

    table = pd.read_parquet(dataset_path)
    features = table.select_dtypes("number").drop(columns="succeeded", errors="ignore")
    settings = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.05}
    xgboost.train(settings, xgboost.DMatrix(features, table["succeeded"]), 300)


if __name__ == "__main__":
    command, path, *arguments = sys.argv[1:]
    attempts = read(path)
    if command == "audit":
        print(audit(attempts))
    elif command == "dataset":
        dataset(attempts).to_parquet(*arguments)
    else:
        train(*arguments)
