"""DistilBERT (Sanh et al., 2019): BERT without token types, and under other names."""

from tfseq.pretrained.families.bert import Bert, BlockNames
from tfseq.pretrained.family import register_family


@register_family("distilbert")
class DistilBert(Bert):
    """Its config.json has no key for the norms' epsilon, which is always the default."""

    config_keys = {
        "layers": "n_layers",
        "width": "dim",
        "heads": "n_heads",
        "positions": "max_position_embeddings",
        "symbols": "vocab_size",
        "inner": "hidden_dim",
        "activation": "activation",
    }
    config_defaults = {"inner": None, "activation": "gelu", "epsilon": 1e-12, "types": 0}

    weight_prefix = "distilbert."
    pooler = "pre_classifier"
    pooler_activation = "relu"
    block_names = BlockNames(
        prefix="transformer.layer.",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        attention_out="attention.out_lin",
        attention_norm="sa_layer_norm",
        feed_inner="ffn.lin1",
        feed_out="ffn.lin2",
        feed_norm="output_layer_norm",
    )
