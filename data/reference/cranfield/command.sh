#!/bin/sh
# Rebuilds this folder: about 80 minutes on one core. Run it from the repository's root, with SPEAKGR_DATA
# naming a folder that holds cranfield/, wikitext-2-raw/ and benchmarks/lambada.jsonl.
set -e
export OMP_NUM_THREADS=1
here=data/reference/cranfield
speakgr run --config $here/settings.toml --methods sft,nullspace --out runs/cranfield
python -c "from speakgr.runs import export_results as export; export('runs/cranfield', '$here')"
rm $here/test_qrels.trec  # the collection's own
for method in bm25 dense sft nullspace; do
    ir_measures runs/cranfield/test_qrels.trec $here/$method/ranking.trec nDCG@10 >$here/$method/ndcg.tsv
done
