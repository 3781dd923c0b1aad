"""A tiny sentence embedder on disk."""

from sentence_transformers import SentenceTransformer

from speakgr.model.pretrained import tiny_model, tiny_tokenizer
from speakgr.utils.files import write_json


def save_embedder(folder, prompts):
    """Save an embedder that declares `prompts`, and return a function that embeds with none."""
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = None  # or a prompt would become a system message
    tokenizer.pad_token = tokenizer.eos_token
    for part in (tiny_model(259).model, tokenizer):
        part.save_pretrained(folder)
    bare = SentenceTransformer(str(folder), device="cpu")
    bare.save(str(folder), create_model_card=False)
    write_json(folder / "config_sentence_transformers.json", {"prompts": prompts})
    return lambda texts: bare.encode(texts, convert_to_tensor=True, normalize_embeddings=True)
