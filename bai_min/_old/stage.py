import sys

from bai_min.run import watcher

sys.modules[__name__] = watcher
