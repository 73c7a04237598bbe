"""Stores the variable shapes and the outputs of released networks, which checkpoints depend on.

python -m tools.make_model_references

It adds the missing cases of `tests/models/released.py`, and never changes a stored one.
"""

import json

from tests.models import released

references = json.loads(released.REFERENCES.read_text())
for case in released.CASES:
    if case not in references:
        references[case] = released.compute_shapes_and_outputs(case)
lines = [f"{json.dumps(case)}: {json.dumps(reference)}" for case, reference in references.items()]
released.REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
