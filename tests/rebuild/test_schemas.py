import pytest

from tests.support.schemas import assert_schema_is_current
from trtdoctor.rebuild.results import RebuildReport, TranslateReport
from trtdoctor.repair.refusal import Refusal
from trtdoctor.repair.run import FixReport

OUTPUTS = {"fix": FixReport, "rebuild": RebuildReport, "translate": TranslateReport, "refusal": Refusal}


@pytest.mark.parametrize("name", OUTPUTS)
def test_the_shipped_schema_is_current(name):
    assert_schema_is_current(name, OUTPUTS[name])
