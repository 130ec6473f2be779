import sys

from bai_min.output import plots

sys.modules[__name__] = plots
