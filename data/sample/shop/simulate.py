"""Writes Shop.inter.json: made-up customers who mostly work their way through one hobby."""

import json
import random
from pathlib import Path

USERS, AISLE = 120, 8  # each hobby's items are listed together, from first purchase to last


def simulate(items: int) -> dict[str, list[int]]:
    rng, histories = random.Random(0), {}
    for user in range(USERS):
        hobby, step, history = rng.randrange(items // AISLE), rng.randrange(AISLE), []
        for _ in range(rng.randint(5, 8)):
            if rng.random() < 0.15:
                history.append(rng.randrange(items))  # a whim
            else:
                history.append(hobby * AISLE + step % AISLE)
                step += rng.choice((1, 1, 1, 2))
        histories[str(user)] = history
    return histories


if __name__ == "__main__":
    folder = Path(__file__).parent
    catalogue = json.loads((folder / "Shop.item.json").read_text(encoding="utf-8"))
    text = json.dumps(simulate(len(catalogue))).replace('], "', '],\n "')
    (folder / "Shop.inter.json").write_text(text + "\n", encoding="utf-8")
