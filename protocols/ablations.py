"""Ablations of a sealed text. They are generated after sealing, so they are never harnesses."""

from bbo_env.policies.llm.parsing import UnusableReplyError, extract_answer_text, parse_last_json_value
from bbo_env.policies.providers.base import Reply
from bbo_env.protocols.authoring.audit import audit_text, split_sentences
from bbo_env.protocols.distill import build_distill_prompt, request_strategy, request_valid_reply
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.store.records import Ablation, Seal

_MAX_SENTENCE_WORDS = 60


def load_or_generate_ablations(run: Run, seal: Seal) -> dict[str, str]:
    """Return the text of each ablation in the plan by name, generating and storing those that are missing."""
    journal = run.run_store.ablations
    journal.truncate_partial_line()
    texts = {ablation.name: ablation.text for ablation in journal}
    for arm in seal.plan.arms:
        if arm.role == "ablation" and arm.text and arm.text not in texts:
            texts[arm.text] = _generate_ablation(run, seal, arm.text)
            journal.append([Ablation(name=arm.text, text=texts[arm.text])])
    return texts


def _generate_ablation(run: Run, seal: Seal, name: str) -> str:
    if name == "first-half":
        sentences = split_sentences(seal.text)
        return " ".join(sentences[: (len(sentences) + 1) // 2])
    if name == "one-sentence":
        prompt = run.render_template("one_sentence", text=seal.text, words=_MAX_SENTENCE_WORDS)
        request = run.make_request(name, run.render_template("editor_system"), prompt)
        sentence, _ = request_valid_reply(run, "ablation", request, _parse_sentence)
        return sentence
    if name == "code-only":
        prompt = run.render_template("distill_code_only", champion=seal.champion)
    else:
        prompt = build_distill_prompt(run)
    return request_strategy(run, "ablation", name, prompt).text


def _parse_sentence(run: Run, reply: Reply) -> str:
    text = audit_text(parse_last_json_value(extract_answer_text(reply), "text"), _MAX_SENTENCE_WORDS)
    if len(split_sentences(text)) > 1:
        raise UnusableReplyError("the text has more than one sentence")
    return text
