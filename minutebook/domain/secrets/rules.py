"""The rules that say what a credential looks like. They are RE2 patterns, so no text is slow.

Most vendors' patterns come from the package `bc-detect-secrets`. Only its patterns are used, and
never its checks that call a vendor. The rules here add the credentials that it lacks, such as those
of model providers, and replace its few patterns that would match a checksum or a placeholder.

A change to the rules needs a new shape in `projections/secrets/projection.py`, so that what is
already stored is scanned again.
"""

import logging
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

PRIVATE_KEY = "private_key"
URL_PASSWORD = "url_password"
PASSWORD = "password"
ASSIGNED_SECRET = "assigned_secret"
BEARER_TOKEN = "bearer_token"
API_KEY = "api_key"
GUESSES = (PASSWORD, ASSIGNED_SECRET, BEARER_TOKEN, API_KEY)
"""The kinds whose patterns match code and prose too, so that each match must be judged."""

# A credential may also follow a terminal's colour code, or a percent-encoded delimiter.
_START = r"(?:^|[^A-Za-z0-9]|\[[0-9;]{0,12}m|%[0-9A-F]{2})"
_ASSIGNED = r"""["']?\]? {0,4}(?::=|=>|[:=]) {0,4}["']?"""
_VALUE = r"""[^\s"'`,;(){}<>\[\]&]"""

_TOKENS = {
    "anthropic_key": r"sk-ant-[a-z]{2,8}[0-9]{2}-[\w-]{20,}",
    "openrouter_key": r"sk-or-v1-[0-9a-f]{32,}",
    "openai_key": r"sk-(?:(?:proj|svcacct|admin)-[\w-]{20,}|[A-Za-z0-9]{32,})",
    "google_api_key": r"AIza[\w-]{35}",
    "google_oauth_secret": r"GOCSPX-[\w-]{24,}|ya29\.[\w.-]{40,}[\w-]",
    "groq_key": r"gsk_[A-Za-z0-9]{48,}",
    "xai_key": r"xai-[A-Za-z0-9]{60,}",
    "perplexity_key": r"pplx-[A-Za-z0-9]{40,}",
    "hugging_face_token": r"hf_[A-Za-z0-9]{30,}",
    "langsmith_key": r"lsv2_(?:pt|sk)_[0-9a-f]{32}_[0-9a-f]{10}",
    "github_token": r"github_pat_\w{30,}",
    "gitlab_token": r"gl(?:pat|dt|rt|ptt|oas)-[\w-]{20,}(?:\.\w+)*",
    "pypi_token": r"pypi-AgE[\w-]{50,}",
    "docker_token": r"dckr_(?:pat|oat)_[\w-]{24,}",
    "slack_token": r"(?:xox[abeoprs]|xapp)-[0-9][A-Za-z0-9-]{9,}",
    "stripe_access_key": r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}",
    "vault_token": r"hv[sb]\.[\w-]{24,}",
    "digitalocean_token": r"do[opr]_v1_[0-9a-f]{64}",
    "databricks_token": r"dapi[0-9a-f]{32}",
    "shopify_token": r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}",
    "linear_key": r"lin_api_[A-Za-z0-9]{40}",
    "atlassian_token": r"ATATT3[\w=-]{100,}",
    "age_key": r"AGE-SECRET-KEY-1[0-9A-Z]{58}",
    "minutebook_token": r"mb_[0-9a-f]{32}_[\w-]{20,}|mb[dwr]_[\w.-]{39,}[\w-]",
    "json_web_token": r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
}
_REPLACED_DETECTORS = {
    *("PrivateKeyDetector", "BasicAuthDetector", "AzureStorageKeyDetector", "JwtTokenDetector")
}
_LEFT_OUT = re.compile(r"\(\?(?:<=|!)[^()]*\)|\.\*(?=\)$)")
"""RE2 has no lookaround, and a pattern need not go on to the end of a line, which may be huge."""


class Rule(NamedTuple):
    """The secret is the last group of `pattern` that is long enough to be one."""

    kind: str
    pattern: str


def rules() -> Iterator[Rule]:
    """Yields the rules. If two match the same text, the earlier one names it."""
    yield Rule(PRIVATE_KEY, r"(BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY|Private-Lines: [0-9]+)")
    yield from (Rule(kind, f"{_START}({pattern})") for kind, pattern in _TOKENS.items())
    yield Rule("azure_storage_key", r"(?:Account|SharedAccess)Key=([A-Za-z0-9+/]{40,}={0,2})")
    yield from _packaged()
    yield Rule(API_KEY, rf"{_START}(sk-[\w-]{{20,}})")
    yield Rule(URL_PASSWORD, r"""://([^\s:/@"']{0,100}:[^\s/@"']{3,200})@[\w\[]""")
    yield Rule(BEARER_TOKEN, r"(?i:bearer|authorization\W{1,4}basic) ([\w.~+/-]{20,}={0,2})")
    yield Rule(PASSWORD, rf"(?i:pass(?:word|wd|phrase)|_pwd|_pass){_ASSIGNED}({_VALUE}{{8,}})")
    names = r"(?i:secret|token|(?:api|access|secret|private|signing|encryption)[_.-]?key)"
    yield Rule(ASSIGNED_SECRET, rf"{names}{_ASSIGNED}({_VALUE}{{16,}})")


def _packaged() -> Iterator[Rule]:
    shown_by = warnings.showwarning
    # It is slow to import, and most commands scan nothing.
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    if warnings.showwarning is not shown_by:
        logging.captureWarnings(False)  # The import turned this on, which hides a host's warnings.
    for name, detector in sorted(get_mapping_from_secret_type_to_class().items()):
        if (
            issubclass(detector, RegexBasedDetector)
            and detector.__name__ not in _REPLACED_DETECTORS
        ):
            for compiled in detector().denylist:
                pattern = _LEFT_OUT.sub("", compiled.pattern)
                start = "" if pattern.startswith(r"(?:\s|") else _START
                flags = "i" if compiled.flags & re.IGNORECASE else ""
                yield Rule(name.lower().replace(" ", "_"), f"{start}((?{flags}:{pattern}))")
