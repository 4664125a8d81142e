import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.model.formats import parse_duration
from berth.model.quantity import CEILING, format_quantity, parse_quantity, parse_size


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [
        ("500m", 500),
        (".5", 500),
        ("1.", 1000),
        ("+1", 1000),
        ("007", 7000),
        ("1k", 10**6),
        ("1E3", 10**6),
        ("1E", 10**21),
        ("1.G", 10**12),
        ("0.1Gi", 107374182400),
        ("0.1m", 1),
        ("1001u", 2),
        ("-1.0001", -1001),
        ("Gi", 0),
        ("9Ei", (2**63 - 1) * 1000),
        ("0e999999999", 0),
        ("1e-999999999", 1),
        ("1e999999999", CEILING),
        pytest.param("1" * 100_000, CEILING, id="long"),
        pytest.param("1." + "0" * 100_000 + "1", 1001, id="long fraction"),
    ],
)
def test_a_quantity_is_an_exact_integer(text, thousandths):
    assert parse_quantity(text) == thousandths


@pytest.mark.parametrize(
    "text", ["", "1K", "1ki", "1MB", "1 Gi", "1e", "1e1.5", "1e3Mi", "1_000", "NaN", "\uff11", "1\n"]
)
def test_what_kubernetes_refuses_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ("-1", "negative"),
        ("Gi", "has no number"),
        ("1e999999999", "out of range"),
        ("1" * 65, "at most 64"),
        (True, "must be a"),
    ],
)
def test_a_size_that_a_person_wrote_must_make_sense(raw, cause):
    with pytest.raises(ValueError, match=cause):
        parse_size(raw)


@given(st.integers(-(10**9), 10**9), st.sampled_from([1, 1000, 1024000, 10**9, 2**40 * 1000]))
def test_formatting_loses_nothing(number, scale):
    assert parse_quantity(format_quantity(number * scale)) == number * scale


@pytest.mark.parametrize("text", ["1500m", "2", "1000", "512Mi", "500M", "5000Gi", "53687091"])
def test_formatting_keeps_the_usual_spelling(text):
    assert format_quantity(parse_quantity(text)) == text


def test_durations():
    assert [parse_duration(each) for each in ("30", "1m30s", "0.5s", "250ms", "1d")] == [
        30,
        90,
        0.5,
        0.25,
        86400,
    ]
    for text in ("", "0s", "-1s", "1 m", "1w", "nan", "1.2.3"):
        with pytest.raises(ValueError, match="is not a duration"):
            parse_duration(text)
