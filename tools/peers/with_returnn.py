"""Times whole updates in RETURNN, by its own log."""

import os
import re
import sys
from pathlib import Path

from returnn_run import run, write_cache
from timing import end_turn, workload

work = workload()
os.environ["WORKLOAD"] = sys.argv[1]
folder = Path(work["folder"])
write_cache(folder)
config = folder / "returnn_config.py"
text = Path(__file__).with_name("lm_config.py").read_text()
config.write_text(f"{text}\ntrain['subsubset'] = {5 * work['rows'] * work['steps'] + 1}\n")
end_turn([])
while True:  # A turn is a whole run, without its first two steps.
    times = re.findall(r"([\d.]+) sec/step", run(config, num_epochs=1))
    end_turn([float(seconds) for seconds in times[2:]])
