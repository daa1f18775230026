"""Small random M2M-100, NLLB and BART models with real tokenizer files, saved by `transformers`."""

import io
import json
import string

import sentencepiece
import torch

from tests import toy

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
TEXT = [" ".join(words) for pair in toy.SCENES for words in (pair, map(toy.WORDS.get, pair))]


def _write_subwords(folder, more=""):
    """With SentencePiece's default normalisation, as in the released models."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*TEXT, " ".join(string.ascii_letters + ".,!?" + more)]),
        model_writer=model,
        model_type="bpe",
        vocab_size=120 + 2 * len(more),
        character_coverage=1.0,
        minloglevel=2,
    )
    folder.mkdir(parents=True)
    (folder / "sentencepiece.bpe.model").write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(index) for index in range(3, len(processor))]


def _save_model(folder, vocab_size, kind="M2M100"):
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=vocab_size,
        d_model=32,
        encoder_layers=2,
        decoder_layers=1,
        encoder_ffn_dim=48,
        decoder_ffn_dim=24,
        encoder_attention_heads=4,
        decoder_attention_heads=2,
        max_position_embeddings=64,
    )
    model = getattr(transformers, f"{kind}ForConditionalGeneration")(config)
    # With the usual small weights and zero biases, a model repeats its input whatever the source.
    for name, weight in model.named_parameters():
        weight.data += torch.randn_like(weight) * (0.8 if "proj.weight" in name else 0.1)
    model.save_pretrained(folder)
    return folder


def save_m2m(folder):
    """Its vocab.json orders the pieces otherwise than its SentencePiece model does."""
    import transformers

    symbols = [*SPECIAL, *sorted(_write_subwords(folder))]
    (folder / "vocab.json").write_text(json.dumps({one: n for n, one in enumerate(symbols)}))
    files = str(folder / "vocab.json"), str(folder / "sentencepiece.bpe.model")
    transformers.M2M100Tokenizer(*files).save_pretrained(folder)
    return _save_model(folder, len(symbols) + 100 + 8)


def save_nllb(folder, more_characters=""):
    """Its tokenizer is converted from a SentencePiece model, whose file stays beside it."""
    import transformers

    _write_subwords(folder, more_characters)
    tokenizer = transformers.NllbTokenizer.from_pretrained(folder)
    codes = transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
    tokenizer.add_special_tokens({"extra_special_tokens": codes})
    tokenizer.save_pretrained(folder)
    return _save_model(folder, len(tokenizer) + 2)


def write_gpt2_bpe(folder):
    """encoder.json and vocab.bpe, as fairseq takes them. It returns the pieces in their order."""
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([*TEXT, "it's größer"] * 2, vocab_size=330, show_progress=False)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save_model(str(folder))
    (folder / "vocab.json").rename(folder / "encoder.json")
    (folder / "merges.txt").rename(folder / "vocab.bpe")
    return [tokenizer.id_to_token(index) for index in range(tokenizer.get_vocab_size())]


def save_bart(folder):
    """As with bart-large-cnn, the tokenizer has a last token `<mask>` that the weights lack."""
    symbols = [*SPECIAL, *sorted(write_gpt2_bpe(folder)), "madeupword0000", "<mask>"]
    (folder / "encoder.json").unlink()
    (folder / "vocab.bpe").rename(folder / "merges.txt")
    (folder / "vocab.json").write_text(json.dumps({one: n for n, one in enumerate(symbols)}))
    return _save_model(folder, len(symbols) - 1, "Bart")
