import sys

from bai_min.shortcuts import environment_report

sys.modules[__name__] = environment_report
