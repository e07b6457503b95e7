"""Writes `model`, a SavedModel that holds a small SentencePiece tokenizer.

pip install tensorflow tensorflow-text sentencepiece && python export.py
"""

import io
from pathlib import Path

import tensorflow as tf
import tensorflow_text as text
from sentencepiece import SentencePieceTrainer

CORPUS = ["the tenrecs jump over the leaves", "ten tenrecs sleep", "a tenrec jumps"]


def main() -> None:
    trained = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=trained,
        model_type="bpe",
        vocab_size=40,
        normalization_rule_name="identity",
    )
    module = tf.Module()
    module.tokenizer = text.SentencepieceTokenizer(trained.getvalue(), out_type=tf.string)

    def tokenize(lines: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"pieces": module.tokenizer.tokenize(text.case_fold_utf8(lines)).to_tensor()}

    serve = tf.function(tokenize, [tf.TensorSpec([None], tf.string, "lines")])
    tf.saved_model.save(module, str(Path(__file__).parent / "model"), signatures=serve)


if __name__ == "__main__":
    main()
