"""Collect garbage less often. conftest.py applies this to itself and to each Python that it starts.

Importing torch and transformers makes a million lasting objects, which the collector would walk
several times during the imports, and again at exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
