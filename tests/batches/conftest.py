import pytest
from batch_provider import BatchProvider


@pytest.fixture(scope="module")
def provider():
    with BatchProvider() as running:
        yield running
