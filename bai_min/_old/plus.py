import sys

from bai_min.methods import plus

sys.modules[__name__] = plus
