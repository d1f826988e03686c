from datetime import UTC, date, datetime

import pytest

from recoup.domain.times import local_date
from recoup.scheduling.heuristic import rules_time
from tests.support.fitted import permits
from tests.support.records import attempt


@pytest.mark.parametrize(
    ("failed_on", "code", "retries", "expected"),
    [
        (date(2026, 8, 3), "51", 4, date(2026, 8, 7)),
        (date(2026, 6, 23), "51", 4, date(2026, 6, 30)),
        (date(2026, 5, 20), "05", 4, date(2026, 5, 29)),
        # The last retry keeps the whole window, and an outage has nothing to do with pay.
        (date(2026, 5, 5), "51", 1, date(2026, 6, 1)),
        (date(2026, 5, 5), "91", 4, date(2026, 5, 5)),
    ],
)
def test_rules_move_a_retry_for_funds_to_a_common_payday(failed_on, code, retries, expected):
    failed_at = datetime(failed_on.year, failed_on.month, failed_on.day, 10, tzinfo=UTC)
    text = f"schedule.window_days = 28\nschedule.max_retries = {retries}"
    (permit,) = permits([attempt(0, code, attempted_at=failed_at)], text=text)
    assert local_date(rules_time(permit), "America/New_York") == expected
