import numpy as np
import pytest

from c2s_cvx._support.labels import encode_integers, encode_pairs

PACKED = np.array([(0, 5), (0, 2), (0, 5)], "i1, i8")["f1"]  # a record's field, which is not aligned


@pytest.mark.parametrize(
    "labels",
    [[], [0], [7], [8], [3, 0, 3, 9], [-1, 2, -1], [2**62, 0], PACKED, np.arange(9)[::-2], np.uint8([9, 1])],
)
def test_integers_are_coded_in_sorted_order(labels):
    labels = np.asarray(labels, getattr(labels, "dtype", np.int64))
    for found, expected in zip(encode_integers(labels), np.unique(labels, return_inverse=True), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("count", [3, 500])  # by a table, and by sorting
def test_pairs_are_coded_in_sorted_order(count):
    columns = np.random.default_rng(0).integers(count, size=(2, 40))
    pairs, codes = np.unique(columns, axis=1, return_inverse=True)
    *found, found_codes = encode_pairs(*columns, count)
    np.testing.assert_array_equal(found, pairs)
    np.testing.assert_array_equal(found_codes, codes.ravel())
