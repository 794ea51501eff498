import pytest

from jaxlin.host import fitting


@pytest.fixture
def light_only(monkeypatch, request):
    """Fails the test if a light fit declines."""
    if request.config.getoption("--as-accelerator") or request.config.getoption("--whole-programs"):
        pytest.skip("there are no light fits")
    monkeypatch.setattr(fitting, "Direct", lambda *_: pytest.fail("the light fit declined"))
