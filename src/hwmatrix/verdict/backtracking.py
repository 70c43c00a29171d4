"""A program that searches a text with Python's own matcher, for the patterns that RE2 cannot express.

Such a search can take hours, and a thread cannot be stopped, so verdict/matching.py runs it as a process.
"""

import itertools
import json
import re
import signal
import sys

if __name__ == "__main__":
    request = json.load(sys.stdin)
    signal.setitimer(signal.ITIMER_PROF, request["seconds"])  # The signal ends the process.
    matches = re.finditer(request["pattern"], request["text"], request["flags"])
    json.dump([match.regs for match in itertools.islice(matches, request["most"])], sys.stdout)
