import pytest

from recbole_dancer.evaluation.findings.finding import answer_from_interval


@pytest.mark.parametrize(
    ("interval", "answer"),
    [
        ((0.2, 0.5), "yes"),
        ((-0.5, -0.2), "yes"),
        ((-0.1, 0.1), "no"),
        ((0.01, 0.02), "no"),
        ((0.05, 0.3), "unclear"),
        ((-0.3, 0.3), "unclear"),
        ((float("nan"), float("nan")), "unclear"),
    ],
)
def test_the_whole_interval_must_fall_on_one_side_of_negligible(interval, answer):
    assert answer_from_interval(interval, negligible=(-0.1, 0.1)) == answer
