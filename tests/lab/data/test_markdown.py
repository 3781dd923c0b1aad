import pytest

from speakgr.config import DataSettings
from speakgr.data.passages import cut_passages
from speakgr.data.readers.markdown import split_front_matter, without_markup
from speakgr.data.readers.sources import load_corpus

PAGE = """---
title: "Pump: a guide"
tags: [water]
---
Read this first.

# Setup
## Wiring
Red is plus.

```sh
# not a heading
```

Cleaning
--------
one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
"""


@pytest.mark.parametrize(
    ("block", "title"),
    [
        ("title: 1984\nx: [", "1984"),
        ("Title: Part 1: Setup", "Part 1: Setup"),
        ("# a comment\ntitle: >\n  Two\n  lines", "Two lines"),
        ("title: '@it''s'", "@it's"),
        ('ms.date: 1/2/2020\n"title": Pumps\ntags:\n- a', "Pumps"),
        ("author:\n  title: Dr", ""),
    ],
)
def test_front_matter_gives_a_title_and_no_text(block, title):
    assert split_front_matter(f"---\n{block}\n---\nBody") == (title, "\nBody")


def test_prose_between_two_rules_stays():
    text = "---\nWarning: keep it shut.\n\nA preface, between rules.\n---\nBody"
    assert split_front_matter(text) == ("", text)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_markdown_is_cut_at_its_headings_and_each_passage_keeps_its_own(newline, tmp_path):
    (tmp_path / "pump.MD").write_text(PAGE, encoding="utf-8-sig", newline=newline)
    corpus = load_corpus(str(tmp_path))
    assert [passage.text(corpus) for passage in cut_passages(corpus, 15, 0)] == [
        "Pump: a guide: Read this first.",
        "Pump: a guide: Wiring: # Setup\n## Wiring\nRed is plus.\n\n```sh\n# not a heading\n```",
        "Pump: a guide: Cleaning\n--------\none two three four five six",
        "Pump: a guide: Cleaning: seven eight nine ten eleven twelve thirteen fourteen fifteen",
    ]


def test_training_reads_the_words_without_the_markup():
    text = "Pump: ## Use\n\n* See [`run`](/a/b) for **C#**.\n```sh\nrun -v 2 * 3\n```"
    assert without_markup(text) == "Pump: Use See run for C#. run -v 2 * 3"


def test_an_older_run_reads_it_as_plain_text(tmp_path):
    (tmp_path / "pump.md").write_text(PAGE, encoding="utf-8")
    corpus = load_corpus(str(tmp_path), DataSettings(markdown=False))
    assert [passage.text(corpus) for passage in cut_passages(corpus, 120, 0)] == [PAGE.strip()]
