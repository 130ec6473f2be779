import sys

from bai_min.methods import baselines

sys.modules[__name__] = baselines
