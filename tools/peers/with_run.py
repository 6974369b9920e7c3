"""Times a run or its export, through the public API alone, which every release has."""

import os

from timing import take_turns, workload

import tfseq

work = workload()
settings = {"num_steps": 1, "dev": None, **work["set"], "model": f"run{os.getpid()}"}
run = tfseq.train(tfseq.load_config(work["config"], {**settings, "cache_dir": "cache"}))
if "signature" in work:
    import tensorflow as tf

    model = tf.saved_model.load(str(run.export(f"export{os.getpid()}")))
    signature = model.signatures[work["signature"]]
    specs = signature.structured_input_signature[1]
    request = {key: tf.constant([x], specs[key].dtype) for key, x in work["request"].items()}
    take_turns(work, lambda: signature(**request) and None)
elif "prompts" in work:
    options = {"length": work["length"], "temperature": 1}
    assert all(x["finish_reason"] == "length" for x in run.generate(work["prompts"], **options))
    take_turns(work, lambda: run.generate(work["prompts"], **options) and None)
elif "length" in work:
    take_turns(work, lambda: run.sample(length=work["length"]) and None)
else:
    take_turns(work, lambda: run.predict(work["texts"], work["rows"]) and None)
