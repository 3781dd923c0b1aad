"""Print how much probability a run's saved models put on SID tokens, as JSON.

    python data/reference/leakage.py RUN

The models are read by transformers alone, from their raw logits, as another runtime would.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from speakgr.data.prose import load_prose
from speakgr.model.drift import cut_blocks
from speakgr.runs.folder import RunFolder
from speakgr.stored import read_stored
from speakgr.utils.prompts import bundled_turns
from speakgr.utils.templates import TokenIds, Tokenizer

TEXTS = 16  # of each kind
TOKENS = 256  # the most in a text
REPLY_TOKENS = 16


def spread(items: list[str], count: int) -> list[str]:
    """Return up to `count` items, evenly spaced. The last is among them, as it may be new."""
    return items[:: -max(len(items) // count, 1)][:count]


def chats(lm: PreTrainedModel, tokenizer: Tokenizer, turns: list[str]) -> list[TokenIds]:
    """Return each turn in the chat template, followed by the model's own unmasked reply."""
    inputs = tokenizer.apply_chat_template(
        [[{"role": "user", "content": turn}] for turn in turns],
        add_generation_prompt=True,
        padding=True,
        return_tensors="pt",
    )
    lm.generation_config.sequence_bias = None
    rows = lm.generate(**inputs, do_sample=False, max_new_tokens=REPLY_TOKENS).tolist()
    paddings = (inputs["attention_mask"] == 0).sum(1).tolist()
    return [row[padding:] for row, padding in zip(rows, paddings, strict=True)]


@torch.no_grad()
def leakage(folder: Path, count: int = TEXTS) -> dict[str, dict[str, float]]:
    """Return each method's mean SID mass on the test prose, on chat turns and on the passages.

    A chat model's search token counts as a SID token.
    """
    run = RunFolder(folder)
    prose = load_prose(run.config.language_text, run.config.language, run.config.data.encoding)
    passages = spread(list(read_stored(folder).texts.values()), count)
    turns = spread(bundled_turns("held-out") + bundled_turns("questions"), count)
    found = {}
    for method in run.trained:
        saved = folder / method / "model"
        lm = AutoModelForCausalLM.from_pretrained(saved)
        tokenizer = AutoTokenizer.from_pretrained(saved, padding_side="left")
        first_sid = json.loads((saved / "retrieval.json").read_text())["first_sid_id"]
        texts = {
            "prose": cut_blocks(tokenizer, prose.test, count, TOKENS, "The test text"),
            "chat": chats(lm, tokenizer, turns),
            "passages": [tokenizer.encode(text)[:TOKENS] for text in passages],
        }
        found[method] = {}
        for name, sequences in texts.items():
            logits = (lm(torch.tensor([ids])).logits[0] for ids in sequences)
            masses = [own.softmax(1)[:, first_sid:].sum(1) for own in logits]
            found[method][name] = float(torch.cat(masses).mean())
    return found


if __name__ == "__main__":
    print(json.dumps(leakage(Path(sys.argv[1])), indent=1))
