import gc
import sys

from bench.cli import main

if __name__ == "__main__":
    # Importing torch makes a million objects that live to the end. Searching them for garbage,
    # often on the way up and once more on the way out, would add a second to each command.
    gc.set_threshold(200_000)
    status = main()
    if "triton" not in sys.modules:  # It would list its objects as leaks.
        gc.freeze()
    sys.exit(status)
