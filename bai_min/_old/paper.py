import sys

from bai_min.experiments import paper

sys.modules[__name__] = paper
