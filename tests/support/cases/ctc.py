dropout = config.float("dropout", 0.2)
train = {"class": "HDFDataset", "files": "train.hdf", "normalize": True, "partition_epoch": 2}
dev, batching, batch_size = {"class": "HDFDataset", "files": "dev.hdf"}, "laplace:3", 50
network = {
    "back": {"class": "rec", "unit": "BasicLSTM", "n_out": 2, "direction": -1, "dropout": dropout},
    "gated": {"class": "eval", "from": ["back", "data"], "eval": "source(0) * tf.tanh(source(1))"},
    "output": {"class": "softmax", "from": "gated", "loss": "ctc", "loss_opts": {"beam_width": 4}},
}
optimizer, loss_reduction = {"class": "adam", "epsilon": 1e-3}, "token"
