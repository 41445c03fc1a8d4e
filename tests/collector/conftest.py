import pytest
import structlog

from support.endpoint import Endpoint


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture
def logs():
    structlog.reset_defaults()
    with structlog.testing.capture_logs() as captured:
        yield captured
