import sys

from bai_min.output import atomic

sys.modules[__name__] = atomic
