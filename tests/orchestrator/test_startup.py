import gc
import weakref

import pytest

from orchestrator.startup import heavy_imports


class Loop:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize("was_on", [True, False])
def test_the_collector_is_left_as_it_was_found_and_garbage_still_goes(request, was_on):
    request.addfinalizer(gc.enable)
    gc.enable() if was_on else gc.disable()
    with pytest.raises(ImportError), heavy_imports():
        assert not gc.isenabled()
        garbage = weakref.ref(Loop())
        raise ImportError
    assert gc.isenabled() == was_on
    gc.collect()
    assert garbage() is None
