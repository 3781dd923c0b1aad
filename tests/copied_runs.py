"""Copies of a run's results that pass for runs with other seeds and settings, with no training."""

import json

from speakgr.runs import export_results


def edit(path, change):
    """Apply `change` to the content of a JSON file."""
    content = json.loads(path.read_text(encoding="utf-8"))
    change(content)
    path.write_text(json.dumps(content), encoding="utf-8")


def copy_run(run, folder, settings, sft_fkl=None):
    """Copy a run's results as if it had these settings, and as if SFT had ended at this FKL."""

    def in_manifest(manifest):
        for key, value in settings.items():
            section, _, name = key.rpartition(".")
            (manifest["config"][section] if section else manifest["config"])[name] = value

    def in_record(record):
        record["settings"] |= {key: settings[key] for key in settings if key in record["settings"]}

    def in_results(results):
        [sft] = [row for row in results["rows"] if row["method"] == "sft"]
        sft["fkl"] = sft_fkl or sft["fkl"]

    export_results(run, folder)
    edit(folder / "manifest.json", in_manifest)
    edit(folder / "results.json", in_results)
    for path in folder.glob("*/settings.json"):
        edit(path, in_record)
    return folder
