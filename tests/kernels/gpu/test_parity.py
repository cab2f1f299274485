import pytest

from tests.kernels.gpu.cells import DTYPES, FORMS
from tests.kernels.gpu.parity import assert_parity


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("precision", DTYPES)
def test_every_form_matches_float64(precision, form):
    assert_parity(FORMS[form], precision)
