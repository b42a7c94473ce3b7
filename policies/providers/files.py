"""The `files:DIR` provider, which exchanges requests and replies as files and needs no API key."""

import hashlib
from pathlib import Path

from bbo_env.errors import ReplyPendingError
from bbo_env.policies.providers.base import MAX_REPLY_CHARACTERS, Reply, Request
from bbo_env.schema import read_text


class FilesProvider:
    """Writes `requests/NAME.txt`, and raises `ReplyPendingError` until `replies/NAME.txt` is non-empty."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def complete(self, request: Request) -> Reply:
        content = f"{request.system}\n\n{request.prompt}\n".encode()
        # The content hash prevents a stale reply from matching a different request with the same key.
        file_name = f"{request.key}-{hashlib.sha256(content).hexdigest()[:8]}.txt"
        request_path = self._directory / "requests" / file_name
        reply_path = self._directory / "replies" / file_name
        if reply_path.is_file() and (text := read_text(reply_path, MAX_REPLY_CHARACTERS)).strip():
            return Reply(text=text)
        for path in (request_path, reply_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        request_path.write_bytes(content)
        raise ReplyPendingError(
            f"Waiting for replies. Answer each new file in {request_path.parent.resolve()} with a file of "
            f"the same name in {reply_path.parent.resolve()}, then run this command again."
        )
