"""Several scripts in one job, since a rank takes seconds to start: in_turn.py "SCRIPT ARGUMENT"..."""

import contextlib
import io
import runpy
import sys
from pathlib import Path

import distcore

for command in sys.argv[1:]:
    sys.argv = command.split()
    distcore.shutdown()
    with contextlib.redirect_stdout(io.StringIO()) as report:
        runpy.run_path(str(Path(__file__).with_name(sys.argv[0])))
sys.stdout.write(report.getvalue())
