"""In-memory rules that turn scores into verdicts.

The rules update `records.TaggedPhoto` objects in place, so their order matters: `curation.steps.pipeline` states it.
To add a label check, write one function and list it in `identity.LABEL_CHECKS`.
"""
