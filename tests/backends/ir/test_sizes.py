import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from graphc.backends.driver.resizing import evaluator
from graphc.backends.ir.sizes import ELEMENT, SizeTable, choose, is_less, larger, smaller


def traced(function, *arguments):
    table = SizeTable()
    return table, function(
        *[table.leaf(ELEMENT, k, np.array(x), 0) for k, x in enumerate(arguments)]
    )


def evaluate(table, arguments, **wanted):
    return evaluator(table, wanted, range(len(arguments)))([*map(np.array, arguments)])


def tiles(rows, columns):
    span = 4 if columns < 16 else larger(columns // 8, 3)
    return smaller((rows + span - 1) // span, 100) * 2 - rows % 3 if rows else -columns


@settings(derandomize=True, database=None, deadline=None)
@given(*[st.integers(0, 40)] * 4)
def test_whatever_passes_the_guards_gets_the_same_answer(a, b, c, d):
    table, result = traced(tiles, a, b)
    assert result.hint == tiles(a, b)
    is_alike = (b < 16, a == 0) == (d < 16, c == 0)
    values = evaluate(table, (c, d), result=result)
    assert (values is not None) == is_alike
    assert not is_alike or values["result"] == tiles(c, d)


@pytest.mark.parametrize("look", [int, hash, range, lambda n: [0] * n, lambda n: {n: 0}])
def test_taking_the_number_itself_fixes_it(look):
    table, _ = traced(look, 5)
    assert (evaluate(table, (5,)), evaluate(table, (6,))) == ({}, None)


def test_equal_terms_are_one_and_need_no_guard():
    table, is_equal = traced(lambda a, b: a * b + 0 == a * b * 1, 3, 4)
    assert is_equal and not any(term.is_guard for term in table.terms)


def test_an_error_at_other_sizes_is_a_failed_guard():
    table, quotient = traced(lambda a, b: a // b, 6, 3)
    assert evaluate(table, (6, 0), quotient=quotient) is None


def test_only_what_follows_from_the_arguments_that_move_is_evaluated():
    table, (first, both) = traced(lambda a, b: (a + 1, a * b), 6, 3)
    assert evaluator(table, {"first": first, "both": both}, {1})((None, np.array(5))) == {
        "both": 30
    }


def test_a_choice_between_terms_leaves_no_guard():
    table, least = traced(lambda a, b: choose(is_less(a, b), a, b), 3, 4)
    assert (least.hint, evaluate(table, (9, 7), least=least)) == (3, {"least": 7})
