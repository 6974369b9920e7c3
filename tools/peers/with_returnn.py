"""Times whole updates in RETURNN, by its own log."""

import os
import re
import sys
from pathlib import Path

from returnn_run import run, write_cache
from timing import report, workload

work = workload()
os.environ["WORKLOAD"] = sys.argv[1]
folder = Path(work["folder"])
write_cache(folder)
config = folder / "returnn_config.py"
text = Path(__file__).with_name("lm_config.py").read_text()
config.write_text(f"{text}\ntrain['subsubset'] = {6 * work['rows'] * work['steps'] + 1}\n")
log = run(config, num_epochs=1)
report([float(seconds) for seconds in re.findall(r"([\d.]+) sec/step", log)][2:])
