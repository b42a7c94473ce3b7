"""Raising `distill.attempts`, the only change that a run's design allows.

It cannot select a text: the recorded replies are read again in order, and the first usable one is accepted.
"""

import json

from bbo_env.errors import InputError
from bbo_env.io import compute_digest, to_canonical_json, write_atomically
from bbo_env.protocols.design.plan import Design
from bbo_env.protocols.folder import RunFolder


def has_accepted_text(run_store: RunFolder) -> bool:
    """Return whether the run has a distilled text or a seal."""
    return run_store.distillation.path.exists() or run_store.seal_path.exists()


def copy_attempts(source: Design, target: Design) -> Design:
    """Return `target` with the `distill.attempts` of `source`, if both are studies."""
    if source.study is None or target.study is None:
        return target
    distill = target.study.distill.model_copy(update={"attempts": source.study.distill.attempts})
    return target.model_copy(update={"study": target.study.model_copy(update={"distill": distill})})


def check_attempts(run_store: RunFolder, attempts: int) -> None:
    """Raise `InputError` unless `attempts` is the stored value, or a higher one before a text is accepted."""
    study = run_store.manifest.design.study
    assert study
    stored_attempts = study.distill.attempts
    if attempts != stored_attempts and has_accepted_text(run_store):
        raise InputError(
            f"distill.attempts cannot change from {stored_attempts} to {attempts}: {run_store.path} has an "
            f"accepted text or a seal. Set it to {stored_attempts}, or continue with `bbo seal` and "
            "`bbo evaluate`. For a new run, give another --out."
        )
    if attempts < stored_attempts:
        raise InputError(
            f"distill.attempts cannot be lowered from {stored_attempts} to {attempts} in {run_store.path}. "
            f"Set it to {stored_attempts} or more. For a new run, give another --out."
        )


def store_attempts(run_store: RunFolder, attempts: int) -> None:
    """Write `attempts` to the manifest of the locked `run_store`, whose design hash has been checked.

    The JSON is edited as stored, so that no default of a later version enters the design.
    """
    check_attempts(run_store, attempts)
    manifest = json.loads(run_store.manifest_file.path.read_bytes())
    settings = manifest["design"]["study"]["distill"]
    if settings["attempts"] == attempts:
        return
    settings["attempts"] = attempts
    if manifest.get("design_sha256"):
        manifest["design_sha256"] = compute_digest(to_canonical_json(manifest["design"]))
    write_atomically(run_store.manifest_file.path, to_canonical_json(manifest))
    del run_store.manifest  # invalidate the cached property
