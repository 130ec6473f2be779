import sys

from bai_min.experiments import sharing

sys.modules[__name__] = sharing
