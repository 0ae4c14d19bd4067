"""Agreement with the stored outputs of other people's implementations."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import assert_trees_close, kept_rows, scanned

import jaxgp_online as gp


def widened(array, fill=0.0):
    """With constant columns added, which change nothing but let the cases share a compilation."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, 13 - array.shape[-1])]
    return np.pad(array, padding, constant_values=fill)


@pytest.mark.parametrize("name", ["boston", "kin"])
def test_pog_keeps_the_dictionary_of_the_authors_matlab(shared, name):
    case = np.load(shared / "reference" / f"pog_authors_{name}.npz")
    kernel = gp.kernels.RBF(widened(case["lengthscale"], 1.0), case["variance"])
    options = {"epsilon": case["epsilon"], "distance": "newest", "max_removals": 1}
    model = gp.POG(kernel, case["noise_variance"], capacity=100, **options)
    state, info = scanned(model, widened(case["X"]), case["y"])

    assert kept_rows(state) == sorted(case["kept"])
    assert_array_equal(info.size, case["order"])
    predicted = gp.predict(state, widened(case["X_test"]), noise=True)
    assert_trees_close(predicted, (case["mean"], case["variance_noisy"]), 1e-6)


@pytest.mark.parametrize("name", ["concrete", "kin"])
def test_sogp_predicts_as_the_otl_library_does(shared, name):
    case = np.load(shared / "reference" / f"sogp_otl_{name}.npz")
    model = gp.SOGP(
        gp.kernels.RBF(case["lengthscale"], case["variance"]),
        case["noise_variance"],
        capacity=int(case["capacity"]),
        admission="published",
        novelty_tol=case["epsilon"] / case["variance"],
    )
    state, _ = scanned(model, case["X"], case["y"])
    predicted = gp.predict(state, case["X_test"], noise=True)
    assert_trees_close(predicted, (case["mean"], case["variance_noisy"]), 1e-6)
