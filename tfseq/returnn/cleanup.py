"""RETURNN's pattern of the epochs whose checkpoints `cleanup_old_models` keeps.

The pruning in training/progress.py follows it if the option `keep` is "returnn".
"""


def epochs_in_pattern(latest_epoch: int) -> set[int]:
    """Returns the epochs up to `latest_epoch` that RETURNN keeps, counted from 1.

    They are the multiples of an interval, and a series that doubles, such as 5, 10, 20. Both
    become sparser as the run grows. The numbers are RETURNN's.
    """
    if latest_epoch <= 10:
        interval = 4
        doubling_epoch = 5
    elif latest_epoch <= 50:
        interval = 20
        doubling_epoch = 5
    elif latest_epoch <= 100:
        interval = 40
        doubling_epoch = 10
    else:
        interval = 80
        while latest_epoch >= 3 * interval:  # It doubles at epochs 240, 480, 960 and so on.
            interval *= 2
        doubling_epoch = 20

    epochs = set(range(interval, latest_epoch + 1, interval))
    while doubling_epoch <= latest_epoch:
        epochs.add(doubling_epoch)
        doubling_epoch *= 2
    return epochs
