"""What Python runs first under `forkyard wrap`: the preload, and then the sitecustomize that this one hides.

Every Python on the machine reads this file, so its syntax suits the oldest.
"""

import importlib
import os
import sys

# No release of the SDK runs on anything older.
if sys.version_info >= (3, 9):  # noqa: UP036
    try:
        importlib.import_module("_forkyard_wrap.register")
    except Exception as error:
        # Python would print the error and go on to run the program, without the redirect.
        sys.stderr.write("forkyard wrap: " + str(error) + "\n")
        sys.stderr.flush()
        os._exit(1)

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
# Python 2 empties a module that nothing refers to.
this_module = sys.modules.pop("sitecustomize")
# If there is no other, this fails with the one error that Python ignores here.
importlib.import_module("sitecustomize")
