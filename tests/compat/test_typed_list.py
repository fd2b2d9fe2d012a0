import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.compat import typed_list


def test_the_methods_give_new_lists():
    items, x = typed_list.TypedListType(T.dvector)(), T.dvector()
    lists = [items.append(x), items.insert(1, x).reverse(), items.extend(items[1:]).remove(x)]
    f = graphc.function([items, x], [*lists, items.ind(x), items.count(x), items[-1] * 2])
    given = [np.array([1.0]), np.array([2.0, 3])]
    *results, place, count, doubled = f(given, [2, 3])
    assert [[len(item) for item in result] for result in results] == [[1, 2, 2], [2, 2, 1], [1, 2]]
    assert (place, count, doubled.tolist()) == (1, 1, [4, 6])
    results[0][0][0] = 7
    assert [item.tolist() for item in given] == [[1], [2, 3]]
    with pytest.raises(ValueError, match="not in the list"):
        f(given, [5])
    with pytest.raises(TypeError):
        items.append(T.dmatrix())


def test_a_loop_reads_items_of_different_lengths():
    items = typed_list.TypedListType(T.dvector)()
    sums, _ = graphc.map(lambda k: items[k].sum(), T.arange(typed_list.length(items)))
    assert graphc.function([items], sums)([[1, 2], [], [3]]).tolist() == [3, 0, 3]
