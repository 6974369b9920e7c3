"""A tagger on a pretrained encoder, such as BERT or XLM-RoBERTa, by hub name or folder.

tfseq-train --config configs/tagger_pretrained.py --set train.path=TRAIN --set dev.path=DEV

With --set num_steps=0 and no data, it takes the model as it is.
"""

model = "runs/tagger_pretrained"
pretrained = "sentence-transformers/all-MiniLM-L6-v2"
dropout = config.float("dropout", 0.1)

# Data, which the pretrained model's own tokenizer cuts into pieces
train = {"class": "TaggedPieces"}
dev = {"class": "TaggedPieces"}  # Without a file of its own, a share of train is held out.
test = {"class": "TaggedPieces"}
max_seqs = 32  # The most sentences in a batch.
batch_size = 640  # The most rows times their longest length.

# Network: the pretrained model adds its own layers, and `words` is its output at each word's first
# piece. An uncased model cannot see capitals, so a small RNN reads each word's bytes too.
network = {
    "spelling": {"class": "word_encoder", "from": "data:bytes", "units": 32},
    "output": {
        "class": "softmax",
        "from": ["words", "spelling"],
        "loss": "ce",
        "dropout": dropout,
        "dropout_axis": "*",  # Each element drops by itself.
    },
}
if config.bool("crf", False):  # A CRF also learns which tags follow each other.
    network["output"]["class"] = "crf"
if config.bool("standard_head", False):  # This can be exported in the format of `transformers`.
    del network["spelling"]
    network["output"]["from"] = "words"

# Training
# lazy_adam updates only the embeddings that a batch uses. Biases and norms do not decay.
optimizer = {"class": "lazy_adam", "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.002  # This is the rate of the new layers.
pretrained_opts = {
    "dropout": dropout,
    "rate": "auto",  # The encoder's last block gets a share of it, which is less in larger models.
    "frozen": "auto",  # A multilingual model keeps its huge table of embeddings as it is.
    "layer_decay": 0.9,  # Each level below gets 0.9 of the rate of the level above.
}
learning_rate_schedule = "linear"
warmup = 0.1  # A share of the run.
loss_reduction = "token"  # The mean over the batch's words, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = [[500, 16], [3000, 6], [12_000, 3], [1_000_000, 1]]  # Pairs of [sentences, epochs].

# Evaluation and checkpoints
eval_steps = 0.2  # A share of the run.
save_steps = 500
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1}
