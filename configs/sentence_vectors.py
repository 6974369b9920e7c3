"""Sentence vectors for search and for finding duplicates, trained on related texts.

tfseq-train --config configs/sentence_vectors.py --set train.path=TRAIN

A row has two texts that belong together, or those and a third that does not, or two and a score.
With --set num_steps=0 and no data, it takes the model as it is.
"""

model = "runs/sentence_vectors"
pretrained = "sentence-transformers/all-MiniLM-L6-v2"
dropout = config.float("dropout", 0.1)

# Data, of which each text is encoded alone
train = {"class": "TextPairs"}
dev = {"class": "TextPairs"}  # Without a file of its own, a share of train is held out.
test = {"class": "TextPairs"}
max_seqs = 32  # The most examples in a batch. A query must find its answer among all of theirs.
batch_size = 2560  # The most pieces in a batch, padding included.

# Network: the pretrained model adds its own layers, and `sentence` is its vector for a text.
network = {"output": {"class": "copy", "from": "sentence", "loss": "cosine"}}

# Training
# lazy_adam updates only the embeddings that a batch uses. Biases and norms do not decay.
optimizer = {"class": "lazy_adam", "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.001
pretrained_opts = {
    "dropout": dropout,
    "rate": "auto",  # The encoder's last block gets a share of it, which is less in larger models.
    "frozen": "auto",  # A multilingual model keeps its huge table of embeddings as it is.
    "layer_decay": 0.9,  # Each level below gets 0.9 of the rate of the level above.
}
learning_rate_schedule = "linear"
warmup = 0.1  # A share of the run.
loss_reduction = "sequence"  # The mean over the batch's examples, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = [[500, 6], [5000, 2], [50_000, 1]]  # Pairs of [examples, epochs].

# Evaluation and checkpoints
eval_at_start = True  # So the best checkpoint is never worse on dev than the pretrained model.
eval_steps = 0.25  # A share of the run.
save_steps = 500
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1}
