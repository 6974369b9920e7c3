"""Lists RETURNN's settings that tfseq does not have, for translate.py to drop or refuse."""

from typing import Any, NamedTuple

from tfseq.core.errors import Wording

# These cannot change a result, so they are dropped. The log gives the reason.
INERT: dict[str, str] = {
    **dict.fromkeys(
        [
            "behavior_version",
            "cache_size",
            "flat_net_construction",
            "log",
            "multiprocessing",
            "patch_atfork",
            "tf_log_dir",
            "tf_session_opts",
            "update_on_device",
            "use_learning_rate_control_always",
            "use_tensorflow",
        ],
        "only RETURNN's own machinery reads it",
    ),
    "newbob_relative_error_threshold_div_by_old": "RETURNN ignores it too",
    "truncation": "RETURNN ignores it too",
    "num_inputs": "the data gives it",
    "gradient_nan_inf_filter": "a non-finite update is skipped whole",
    "save_interval": "every evaluation saves, and cleanup_old_models prunes",
}

# Any of RETURNN's features is off if its setting has one of these values. 0 also matches False.
OFF_VALUES: tuple[Any, ...] = (None, 0, "0", "", {})


class Lacking(NamedTuple):
    """A feature that tfseq lacks. A config that asks for it is refused.

    Attributes:
        fix: What the message tells the user to do.
        neutral_value: A value that asks for nothing, beside the `OFF_VALUES`.
    """

    fix: str | Wording = "remove it"
    neutral_value: Any = None


_CHOOSE_CHECKPOINT = Wording(
    command="choose the weights with --checkpoint", python="choose the weights with checkpoint"
)

_WITHOUT_REPLACEMENT = """
    apply_cleanup_old_models distributed_tf dynamic_learning_rate eval_output_file
    eval_output_file_per_seq get_model get_network global_norm_tag grad_norm_to_clip_to_zero
    gradient_clip_avg_norm maximize_grad_norm max_seq_length_eval min_seq_length
    optimizer_epsilon_decay param_variational_noise pretrain seq_drop search_data
    search_output_file train_step max_pad_size chunk_eval chunking_variance context_window
    default_input eval_use_train_flag extra_updates gradient_clip_global_norm_tag
    inc_seq_length init_new_network_callback init_train_epoch_posthook
    load_ignore_missing_vars min_chunk_size param_dropout reinit_network_each_epoch
    reset_updater_vars_mod_step shuffle_frames_of_nseqs use_last_best_model
""".split()

LACKING: dict[str, Lacking] = {
    "adadelta": Lacking('write optimizer = {"class": "adadelta"}'),
    "adagrad": Lacking('write optimizer = {"class": "adagrad"}'),
    "adam": Lacking('write optimizer = {"class": "adam"}'),
    "nadam": Lacking('write optimizer = {"class": "nadam"}'),
    "rmsprop": Lacking('write optimizer = {"class": "rmsprop"}'),
    "backend": Lacking(neutral_value="tensorflow"),
    "chunking": Lacking("use it with HDFDataset, LmDataset or Task12AXDataset"),
    "decouple_constraints": Lacking("use the optimizer's weight_decay"),
    "epoch": Lacking(_CHOOSE_CHECKPOINT),
    "load_epoch": Lacking(_CHOOSE_CHECKPOINT),
    "import_model_train_epoch1": Lacking("use `load`"),
    "preload_from_files": Lacking("use `load`"),
    "momentum": Lacking('write optimizer = {"class": "sgd", "momentum": ...}'),
    "start_epoch": Lacking(
        "a run resumes by itself, and a new `model` starts afresh", neutral_value="auto"
    ),
    "target": Lacking(neutral_value="classes"),
    "use_horovod": Lacking("use `replicas`"),
    "window": Lacking(neutral_value=1),
    **dict.fromkeys(_WITHOUT_REPLACEMENT, Lacking()),
}

# These are ordinary words too. A config that reads one has a variable of its own by that name.
ORDINARY_WORDS = ("epoch", "momentum", "target", "window")

LACKING_TASKS = ("forward", "search", "analyze", "compute_priors")
