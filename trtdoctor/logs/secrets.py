"""Keeps the credentials in a log out of the report."""

import re

_SECRET = re.compile(
    r"""
      (?P<before>
          ://(?=[^/\s@]{1,300}@)
        | \b(?:bearer|basic)\s+(?=[\w.+/=-]{12})
        | (?:(?:hf|hub|auth|access|api|session|github)[_-]?token|api[_-]?key|secret(?:[_-]?access)?(?:[_-]?key)?
             |password|passwd|signature|credential|[?&](?:sig|token)|(?<![\w ])token)
          ["']?\s*[=:]\s*(?:Some\()?["']?
        | --(?:[a-z]+[_-])?(?:token|password|api[_-]key)[\s=]+["']?
      )(?:[^/\s@]+(?=@)|[^\s"'&,)]+)
    | \b(?:hf_|api_org_|nvapi-|sk-|gh[pousr]_|github_pat_)(?=[\w-]{0,40}[A-Za-z0-9]{14})[\w-]+
    | \b(?:AKIA|ASIA)[A-Z0-9]{16}\b
    """,
    re.VERBOSE | re.IGNORECASE,
)


def without_secrets(text: str) -> str:
    return _SECRET.sub(lambda match: (match["before"] or "") + "***", text)
