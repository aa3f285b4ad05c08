from tests.support.schemas import assert_schema_is_current, assert_valid
from trtdoctor import CheckReport


def test_the_schema_of_check_is_current():
    assert_schema_is_current("check", CheckReport)


def test_a_report_with_memory_and_load_fits_the_schema(cli, engine):
    report = cli("check", engine, "--target", "triton:25.02", "--gpu", "L4", "--load", "--format", "json").json()
    assert_valid("check", report)
    assert report["results"][0]["evidence"] == "predicted"
