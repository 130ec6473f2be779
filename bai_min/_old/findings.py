import sys

from bai_min.experiments import over_seeds

sys.modules[__name__] = over_seeds
