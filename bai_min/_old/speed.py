import sys

from bai_min.run import speed

sys.modules[__name__] = speed
