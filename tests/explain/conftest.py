import pytest


@pytest.fixture(autouse=True)
def no_part_fails(caplog):
    """`compute_insights` turns an error into a warning, which must not pass unseen here."""
    yield
    assert [record.getMessage() for record in caplog.get_records("call") if "explanations lack" in record.msg] == []
