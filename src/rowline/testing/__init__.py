"""Contract tests for packages that extend rowline. They need pytest."""

import pytest

pytest.register_assert_rewrite("rowline.testing.emitters", "rowline.testing.sinks")
