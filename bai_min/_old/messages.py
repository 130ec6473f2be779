import sys

from bai_min.output import messages

sys.modules[__name__] = messages
