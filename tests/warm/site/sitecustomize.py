"""Every Python of the tests looks for garbage less often, which is a third of importing torch."""

import atexit
import gc

gc.set_threshold(200_000)
# Nor does it look on its way out, when the system is about to take everything back.
atexit.register(gc.freeze)
