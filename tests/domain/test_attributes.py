import numpy as np
import pytest

from recoup.domain.decisions import Request
from recoup.domain.errors import InvalidInputError
from recoup.domain.masking import MASK
from recoup.domain.validation import validated
from tests.support.records import as_json, attempt


def sent(attributes):
    request = {"payment_id": "inv", "attempts": [as_json(attempt()) | {"attributes": attributes}]}
    return validated(request, Request).attempts[0].attributes


@pytest.mark.parametrize(
    ("spellings", "stored"),
    [
        ([12, 12.0, "12", " 12.0 ", "1.2e+1", np.int64(12)], 12),
        ([12.5, "12.50", "12,5", np.float32(12.5)], 12.5),
        ([True, "true", "TRUE", np.True_], True),
        (["007"], "007"),
        (["12e34"], "12e34"),
        (["Infinity"], "Infinity"),
        ([0.4111111111111111, "0.4111111111111111"], 0.4111111111111111),
        ([4111111111111111, 4111111111111110.0, "4111 1111 1111 1111", 378282246310005], MASK),
    ],
)
def test_a_value_has_one_meaning_however_it_is_written(spellings, stored):
    for value in spellings:
        for attributes in (sent({"x": value}), attempt(attributes={"x": value}).attributes):
            assert repr(attributes) == repr({"x": stored})


def test_names_are_normalised_and_masked_and_missing_values_dropped():
    given = {"Days since-login": 3, "card 4111111111111111": 1, "a": None, "b": " ", "c": "NULL"}
    assert list(sent(given)) == [f"card_{MASK}", "days_since_login"]
    assert sent({}) is sent({"a": None}) is None


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"x": float("nan")}, "`attributes.x` is not a finite number"),
        ({"x": np.float32("inf")}, "`attributes.x` is not a finite number"),
        ({"x": "1e+999"}, "not a finite number"),
        ({"x": [1]}, "got `array`"),
        ({"x": "a" * 256}, "over 255 characters"),
        ({"x": "a\nb"}, "line break"),
        ({"x" * 65: 1}, "1 to 64"),
        ({" ": 1}, "1 to 64"),
        ({"Plan": 1, "plan": 2}, "given twice"),
        ({f"a{n}": n for n in range(51)}, "the limit is 50"),
    ],
)
def test_an_invalid_attribute_is_refused(attributes, message):
    with pytest.raises(InvalidInputError, match=message):
        sent(attributes)
