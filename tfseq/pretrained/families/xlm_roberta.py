"""XLM-RoBERTa (Conneau et al., 2020): RoBERTa, trained on a hundred languages."""

from tfseq.pretrained.families.roberta import Roberta
from tfseq.pretrained.family import register_family


@register_family("xlm-roberta")
class XLMRoberta(Roberta):
    """It has RoBERTa's equations and weight names, and SentencePiece's Unigram as its tokenizer."""

    tokenizer_class = "XLMRobertaTokenizer"
