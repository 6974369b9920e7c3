"""Times `serving_default` of an export in either format, on one thread."""

import os
import sys

from timing import answer_in_turns, workload

work = workload()
path = os.path.join(work["path"], "1")
if os.path.exists(os.path.join(path, "saved_model.pb")):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = tf.saved_model.load(path)
    signature = model.signatures["serving_default"]
    answer_in_turns(work, lambda texts: signature(text=tf.constant(texts))["label"].numpy())
else:
    sys.path.insert(0, path)  # The export's own copy of the runtime.
    import tfseq_lite

    signature = tfseq_lite.load(path).signatures["serving_default"]
    answer_in_turns(work, lambda texts: signature(text=texts)["label"])
