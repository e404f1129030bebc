"""Every Python of the tests looks for garbage less often, which is a third of importing torch."""

import gc

gc.set_threshold(50_000)
