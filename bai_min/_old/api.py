import sys

from bai_min.commands import fit

sys.modules[__name__] = fit
