import sys

from bai_min.reader import tasks

sys.modules[__name__] = tasks
