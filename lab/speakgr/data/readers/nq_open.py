"""Read NQ-open: 2,655 Natural Questions, each with the Wikipedia passage that answers it.

The questions are by Kwiatkowski et al. (2019), and this cut is by Liu et al. (2023).
"""

from collections import Counter

from speakgr.data.locating import locate
from speakgr.data.readers.columns import Records
from speakgr.data.readers.corpus import Corpus, required, with_title
from speakgr.data.readers.places import fetching
from speakgr.data.readers.records import as_answers, numbered
from speakgr.data.reading import read_jsonl
from speakgr.errors import UserError

LOCAL_FILE = "nq-open/nq-open-oracle.jsonl.gz"
URL = (
    "https://raw.githubusercontent.com/nelson-liu/lost-in-the-middle/29b8a6d/"
    "qa_data/nq-open-oracle.jsonl.gz"
)
# Nearly every passage has one question, so none could be held out passage by passage. The
# questions are dealt out in turn instead: a half to test, a third to train, a sixth to validate.
SPLIT_IN_TURN = ("test", "train", "test", "train", "test", "validation")


def load_nq_open() -> Corpus:
    """Read the copy under SPEAKGR_DATA, or else download the file."""
    if path := locate(LOCAL_FILE):
        return parse_nq_open(read_jsonl(path))
    import datasets

    with fetching(URL, f"put {LOCAL_FILE} under the folder that SPEAKGR_DATA names") as source:
        rows = datasets.load_dataset("json", data_files=source, split="train")
    return parse_nq_open(numbered("nq-open, row", rows))


def parse_nq_open(records: Records) -> Corpus:
    """Make a document of each distinct passage, with the id `title#n` as SQuAD's have."""
    corpus = Corpus(in_paragraphs=True)
    id_of: dict[str, str] = {}
    passages_with_title: Counter[str] = Counter()
    for number, (place, record) in enumerate(records):
        if not (passages := required(record, "ctxs", list, place)):
            raise UserError(f'{place}: "ctxs" holds no passage. Download {URL} again.')
        title = required(passages[0], "title", str, place)
        text = with_title(title, required(passages[0], "text", str, place))
        if text not in id_of:
            id_of[text] = f"{title}#{passages_with_title[title]}"
            passages_with_title[title] += 1
            corpus.add_document(id_of[text], text, place, title)

        query = f"q{number + 1}"
        question = required(record, "question", str, place)
        corpus.add_query(query, question, place, as_answers(record.get("answers")))
        corpus.judgments[query] = {id_of[text]: 1}
        split = SPLIT_IN_TURN[number % len(SPLIT_IN_TURN)]
        corpus.given_splits.setdefault(split, []).append(query)
    return corpus
