"""Whisper (Radford et al., 2022): an encoder of log-mel features, and a decoder of text."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.options import Count, Range, Size
from tfseq.core.structs import Field
from tfseq.preprocess.framing import SpeechFraming
from tfseq.preprocess.plain.log_mel import MelSettings, TargetRules
from tfseq.pretrained.architecture import Architecture
from tfseq.pretrained.config import ModelConfig
from tfseq.pretrained.family import Entries, Family, register_family
from tfseq.pretrained.files import ModelFiles, check_assumed, reading
from tfseq.pretrained.sentences import SentenceSettings
from tfseq.pretrained.tokenizer import PretrainedTokenizer, Usage
from tfseq.pretrained.tuning import Tuning
from tfseq.pretrained.weights import LayerWeights, Tensors, Weights, joined_by_head

_SAMPLE_RATE = 16_000
_FRAME_LENGTH = 400
_FRAME_STEP = 160
_FILTER_SIZE = 3
_STRIDE = 2  # That of the second convolution.
_PIECES_PER_FRAME = 0.15  # The search stops there. In 30 seconds, the positions end about as soon.
_NO_TIMES = "<|notimestamps|>"
_TRANSCRIBE = "<|transcribe|>"
_LANGUAGE = re.compile(r"<\|([a-z]{2,3})\|>")
_LEAST_MULTILINGUAL_SYMBOLS = 51_865


@dataclasses.dataclass(frozen=True, kw_only=True)
class WhisperArchitecture(Architecture):
    """The further settings of this family. `layers` are the encoder's, and `positions` the text's.

    Attributes:
        audio_positions: The encoder's steps.
        start_id, end_id: What the decoder reads first, and what it writes last.
    """

    decoder_layers: Annotated[int, Range(1, 1025)]
    audio_positions: Annotated[int, Range(100)]
    num_mels: Size
    start_id: Count
    end_id: Count


@register_family("whisper")
class Whisper(Family):
    """Its decoder first writes the language, the task, and that it gives no times.

    Those are the `prefix` of its TargetRules. Where several languages may stand, it detects one.
    """

    architecture: WhisperArchitecture
    architecture_class = WhisperArchitecture
    config_keys = {
        "layers": "encoder_layers",
        "decoder_layers": "decoder_layers",
        "width": "d_model",
        "heads": "encoder_attention_heads",
        "inner": "encoder_ffn_dim",
        "positions": "max_target_positions",
        "audio_positions": "max_source_positions",
        "symbols": "vocab_size",
        "num_mels": "num_mel_bins",
        "activation": "activation_function",
        "start_id": "decoder_start_token_id",
        "end_id": "eos_token_id",
    }
    config_defaults = {"activation": "gelu", "epsilon": 1e-5, "num_mels": 80}
    config_assumed = {"scale_embedding": False, "tie_word_embeddings": True}
    tokenizer_class = "WhisperTokenizer"
    weight_prefix = "model."

    @classmethod
    def read_config(cls, config: ModelConfig) -> dict[str, Any]:
        values = super().read_config(config)
        as_encoder = {
            "decoder_attention_heads": values["heads"],
            "decoder_ffn_dim": values["inner"],
        }
        check_assumed(config.place, config.settings, as_encoder)
        return values

    def num_weights(self) -> int:
        model = self.architecture
        decoder_block = model.width * (8 * model.width + 2 * model.inner)
        return super().num_weights() + model.decoder_layers * decoder_block

    def check_fields(self, name: str, fields: Mapping[str, Field]) -> None:
        if fields["data"].is_ids:
            problem = f"{name} turns speech into text"
            raise ConfigError("pretrained", f"{problem}; use configs/speech_pretrained.py")
        num_mels = self.architecture.num_mels
        if fields["data"].width != num_mels:
            problem = f"is {fields['data'].width}, but {name} reads {num_mels}; set it to that"
            raise ConfigError("train.num_mels", problem)

    # The network.

    def entries(self, fields: Mapping[str, Field], tuning: Tuning) -> Entries:
        model = self.architecture
        convolution = {
            "class": "conv",
            "n_out": model.width,
            "filter_size": _FILTER_SIZE,
            "activation": "gelu",
            **tuning.at_level(0),
        }
        positions = {"class": "learned_positions", "max_length": model.audio_positions}
        return {
            "conv1": convolution,
            "conv2": {**convolution, "from": "conv1", "strides": _STRIDE},
            "positions": {**positions, "from": "conv2", "trainable": False},  # They are sinusoids.
            **self._stack(model.layers, "encoder", tuning, {}),
            "output": {
                "class": "rec",
                "from": [],
                "target": "classes",
                "max_seq_len": f"{_PIECES_PER_FRAME} * max_len_from('data')",
                "unit": self._decoder(tuning),
            },
            "decision": {"class": "decide", "from": "output"},
        }

    def _decoder(self, tuning: Tuning) -> Entries:
        model = self.architecture
        embed = {"class": "linear", "from": "prev:output", "n_out": model.width, "with_bias": False}
        positions = {"class": "learned_positions", "from": "embed", "max_length": model.positions}
        options = {"attention_left_only": True, "base": "base:encoder"}
        return {
            "embed": embed | tuning.at_level(0),
            "positions": positions | tuning.at_level(0),
            **self._stack(model.decoder_layers, "decoded", tuning, options),
            "prob": {"class": "softmax", "from": "decoded", "with_bias": False, "tie_to": "embed"},
            "output": {
                "class": "choice",
                "from": "prob",
                "initial_output": model.start_id,
                "length_normalization": False,  # So the scores of a recording's windows add up.
            },
            "end": {"class": "compare", "from": "output", "value": model.end_id},
        }

    def _stack(self, count: int, name: str, tuning: Tuning, options: dict[str, Any]) -> Entries:
        """Returns `count` blocks on the layer `positions`, and their last norm under this name."""
        model = self.architecture
        entries = self.block_entries("positions", tuning, {"last_norm": False, **options}, count)
        norm = {"class": "layer_norm", "from": f"block{count}", "epsilon": model.epsilon}
        entries[name] = norm | tuning.at_level(model.layers)
        return entries

    # The weights.

    def weights(self, tensors: Tensors) -> LayerWeights:
        model = self.architecture
        width = model.width
        tensors.check_blocks("encoder.layers.", model.layers)
        tensors.check_blocks("decoder.layers.", model.decoder_layers)
        for name, n_in in [("conv1", model.num_mels), ("conv2", width)]:
            filters = tensors.get(f"encoder.{name}.weight", width, n_in, _FILTER_SIZE)
            yield name, {"W": filters.T, "bias": tensors.get(f"encoder.{name}.bias", width)}
        for layer, stack, count in [
            ("positions", "encoder", model.audio_positions),
            ("output/positions", "decoder", model.positions),
        ]:
            yield layer, {"W": tensors.get(f"{stack}.embed_positions.weight", count, width)}
        embeddings = tensors.get("decoder.embed_tokens.weight", model.symbols, width)
        tensors.check_tied("proj_out.weight", embeddings)
        yield "output/embed", {"W": embeddings}
        yield "encoder", tensors.norm("encoder.layer_norm", width)
        yield "output/decoded", tensors.norm("decoder.layer_norm", width)

        for number in range(model.layers):
            yield from self._block(tensors, f"encoder.layers.{number}", f"block{number + 1}")
        for number in range(model.decoder_layers):
            stored = f"decoder.layers.{number}"
            block = f"output/block{number + 1}"
            yield from self._block(tensors, stored, block)
            query, key, value = self._projections(tensors, f"{stored}.encoder_attn")
            yield f"{block}/cross_0/inner", joined_by_head([query], model.heads, "Q")
            yield f"{block}/cross_0/inner", joined_by_head([key, value], model.heads, "KV")
            yield from self._out_and_norm(tensors, f"{stored}.encoder_attn", f"{block}/cross_0")
        tensors.check_all_read(prefixes=("encoder.", "decoder."), buffers="")

    def _block(self, tensors: Tensors, stored: str, block: str) -> LayerWeights:
        """Yields the parts that the encoder's and the decoder's blocks both have."""
        model = self.architecture
        projections = self._projections(tensors, f"{stored}.self_attn")
        yield f"{block}/attention_0/inner", joined_by_head(projections, model.heads)
        yield from self._out_and_norm(tensors, f"{stored}.self_attn", f"{block}/attention_0")
        yield f"{block}/feed_0/inner", tensors.linear(f"{stored}.fc1", model.width, model.inner)
        yield f"{block}/feed_0/out", tensors.linear(f"{stored}.fc2", model.inner, model.width)
        yield f"{block}/feed_0/norm", tensors.norm(f"{stored}.final_layer_norm", model.width)

    def _projections(self, tensors: Tensors, stored: str) -> list[Weights]:
        """The files have no bias for the keys, since the softmax would cancel it."""
        width = self.architecture.width
        key = tensors.linear(f"{stored}.k_proj", width, width, with_bias=False)
        return [
            tensors.linear(f"{stored}.q_proj", width, width),
            key | {"b": np.zeros(width, np.float32)},
            tensors.linear(f"{stored}.v_proj", width, width),
        ]

    def _out_and_norm(self, tensors: Tensors, stored: str, part: str) -> LayerWeights:
        width = self.architecture.width
        yield f"{part}/out", tensors.linear(f"{stored}.out_proj", width, width)
        yield f"{part}/norm", tensors.norm(f"{stored}_layer_norm", width)

    def as_stored(self, name: str, weight: Any) -> Any:
        """The keys' biases have no gradient, but training moves them by its rounding errors."""
        roles = name.partition("/inner/b_")[2]
        if roles not in ("QKV", "KV"):
            return weight
        by_role = np.array(weight).reshape(self.architecture.heads, len(roles), -1)
        by_role[:, roles.index("K")] = 0
        return by_role.ravel()

    # Its input and its output.

    def tokenizer_usage(self, tokenizer: PretrainedTokenizer, sentences: SentenceSettings) -> Usage:
        return Usage(end_id=self.architecture.end_id, has_unknown_id=False)

    def framing(self, tokenizer: PretrainedTokenizer, sentences: SentenceSettings) -> SpeechFraming:
        model = self.architecture
        files = tokenizer.files.model_files
        with reading(files.place("generation_config.json")):
            # Older models have these settings in config.json.
            generation = files.json("config.json") | files.json("generation_config.json")
            languages = {}
            prefix = [[tokenizer.ids[_NO_TIMES]]]
            if generation.get("is_multilingual", model.symbols >= _LEAST_MULTILINGUAL_SYMBOLS):
                for token, number in tokenizer.ids.items():
                    if match := _LANGUAGE.fullmatch(token):
                        languages[match[1]] = number
                prefix = [sorted(languages.values()), [tokenizer.ids[_TRANSCRIBE]], *prefix]
            rules = TargetRules(
                prefix=prefix,
                before_text=" ",
                end_id=model.end_id,
                suppressed=self._ids(generation, "suppress_tokens", files),
                suppressed_first=self._ids(generation, "begin_suppress_tokens", files),
                max_length=model.positions,
            )
        return SpeechFraming(
            before=[],
            between=[],
            after=[],
            max_length=model.positions,
            mel=self._mel_settings(files),
            target_rules=rules,
            languages=languages,
        )

    def _ids(self, generation: Mapping[str, Any], key: str, files: ModelFiles) -> list[int]:
        ids = [int(number) for number in generation.get(key) or ()]
        if any(not 0 <= number < self.architecture.symbols for number in ids):
            problem = f"{key} has an id that the model lacks; use the model's own files"
            raise DataError(files.place("generation_config.json"), problem)
        return ids

    def _mel_settings(self, files: ModelFiles) -> MelSettings:
        model = self.architecture
        window_frames = model.audio_positions * _STRIDE
        assumed = {
            "sampling_rate": _SAMPLE_RATE,
            "n_fft": _FRAME_LENGTH,
            "hop_length": _FRAME_STEP,
            "feature_size": model.num_mels,
            "chunk_length": window_frames * _FRAME_STEP / _SAMPLE_RATE,
            "padding_value": 0,
            "do_normalize": False,
        }
        name = "preprocessor_config.json"
        with reading(files.place(name)):
            check_assumed(files.place(name), files.json(name), assumed)
        return MelSettings(
            sample_rate=_SAMPLE_RATE,
            frame_length=_FRAME_LENGTH,
            frame_step=_FRAME_STEP,
            num_mels=model.num_mels,
            max_frequency=_SAMPLE_RATE / 2,
            window_frames=window_frames,
            fills_windows=True,
            is_relative=False,
        )
