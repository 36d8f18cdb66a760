"""What counts as a secret, and how its copies are recognised and masked."""

import base64
import hashlib
import json
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minutebook.domain.secrets.detection import may_hold_secret, secrets_in
from minutebook.domain.secrets.escapes import Unescaped, unescaped
from minutebook.domain.secrets.masking import Masker
from minutebook.domain.secrets.traces import Finder, traces_of
from minutebook.domain.session.events import MessageContent
from tests.secret_scanning.made_up import KEY, MASKED_KEY, TOKEN, letters, private_key

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
KINDS = [
    ("aws_access_key", "export ID={}\n", KEY),
    ("aws_access_key", "aws_secret_access_key = {}", letters(40, 3)),
    ("github_token", "https://x:{}@github.example/shop", TOKEN),
    ("github_token", "\x1b[32m{}\x1b[0m", "github" + "_pat_" + letters(82, 4)),
    ("anthropic_key", "line\n{}\nline", "sk-" + "ant-api03-" + letters(93, 5) + "AA"),
    ("openai_key", 'key="{}"', "sk-" + "proj-" + letters(120, 6)),
    ("google_api_key", "?key={}&q=1", "AI" + "za" + letters(35, 7)),
    ("slack_token", "\t{}", "xo" + "xb-1234567890-1234567890-" + letters(24, 8)),
    ("stripe_access_key", "({})", "sk" + "_live_" + letters(99, 9)),
    ("sendgrid_api_key", "{}", "S" + f"G.{letters(22, 10)}.{letters(43, 11)}"),
    ("npm_tokens", "{}", "np" + "m_" + letters(36, 12)),
    (
        "json_web_token",
        "{}",
        f"ey{'J' + letters(20, 13)}.ey{'J' + letters(40, 14)}.{letters(43, 1)}",
    ),
    ("url_password", "postgres://app:{}@db/shop", letters(12, 15)),
    ("bearer_token", "Authorization: Bearer {}", letters(32, 16)),
    ("password", "DB_PASSWORD='{}'", letters(10, 17) + "!"),
    ("assigned_secret", '{{"client_secret": "{}"}}', letters(32, 18)),
]


def escaped(text, depth):
    for _ in range(depth):
        text = json.dumps(text)
    return text


def masked(value, *texts):
    def digest(data):
        return hashlib.sha256(data).hexdigest()

    return Masker(Finder(traces_of(map(str.encode, texts), digest), digest)).masked(value)


@pytest.mark.parametrize(("kind", "context", "secret"), KINDS, ids=[it[0] for it in KINDS])
def test_a_secret_is_found_whole_at_any_depth_of_escaping(kind, context, secret):
    for depth in range(4):
        data = escaped(context.format(secret), depth).encode()
        assert [it[:2] for it in secrets_in(data)] == [(kind, secret.encode())]
        assert may_hold_secret(data)


@pytest.mark.parametrize(
    "text",
    [
        "postgres://postgres:postgres@localhost and mysql://app:${PASSWORD}@db",
        "password=$DB_PASSWORD_2 token = os.environ['TOKEN_V2_FOR_DEPLOYS']",
        "api_key = settings.providers.v2_api_key; password: Base64Str[str]",
        f'"integrity": "sha512-{base64.b64encode(bytes(range(64))).decode()}"',
        f'"next_page_token": "{letters(40, 1)}"',
        "Deploy 3f786850e387550fdab836ed7e6dc881de23001b of sk-learn-compatible-estimators-v2",
        'if line.startswith("-----BEGIN RSA PRIVATE' + ' KEY-----"):\n    return True',
        f"ID={MASKED_KEY} password={MASKED_KEY} postgres://app:********@db",
    ],
)
def test_code_checksums_placeholders_and_masks_are_no_secrets(text):
    assert secrets_in(text.encode()) == []


@pytest.mark.skipif(
    not SAMPLES.exists(), reason="The public samples are not beside the repository."
)
def test_the_public_samples_raise_no_alarm():
    files = [it for it in SAMPLES.rglob("*") if it.is_file()]
    assert files
    assert [(it.name, found) for it in files if (found := secrets_in(it.read_bytes()))] == []


def test_a_private_key_is_one_secret_however_a_tool_shows_its_lines():
    key = private_key(1)
    lines = key.splitlines()
    shown = [
        key.replace("\n", "\r\n"),
        escaped(key, 2),
        "\n".join(f"{number:6}→{line}" for number, line in enumerate(lines, start=1)),
        json.dumps([f"+{line}" for line in lines]),
    ]
    [secret] = secrets_in(key.encode())
    for text in shown:
        assert [it.identity for it in secrets_in(text.encode())] == [secret.identity]
        left = masked(text, *map(bytes.decode, secret.texts))
        assert [line for line in lines[1:-1] if line[2:12] in left] == []
        assert secrets_in(left.encode()) == []
    assert secrets_in(private_key(2).encode())[0].identity != secret.identity


@given(
    st.text('ab"\\/\n\r\tnué😀', max_size=6),
    st.text('ab"\\/\nnué😀', max_size=5),
    st.text('ab"\\/\n\r\tnué😀', max_size=6),
    st.integers(0, 3),
)
def test_masking_leaves_json_valid_and_the_same_size(before, middle, after, depth):
    secret = f"Zq7{middle}Xk9"
    data = escaped(before + secret + after, depth)

    left = masked(data, secret)

    assert len(left.encode()) == len(data.encode())
    assert Unescaped(data.encode()).plain == unescaped(data.encode())
    for _ in range(depth):
        left = json.loads(left)
    assert "Zq7" not in left
    assert left.endswith(after)


def test_encoded_copies_are_masked_too():
    password = "p@ss/" + letters(20, 1)
    assert masked(f"//app:{quote(password, safe='')}@db", password).count(password[5:]) == 0
    for prefix in (b"", b"a", b"ab"):
        decoded = base64.b64decode(masked(base64.b64encode(prefix + KEY.encode() + b" end"), KEY))
        assert KEY[2:-2].encode() not in decoded
        assert decoded.endswith(b" end")


def test_a_preview_that_ends_in_the_middle_of_a_secret_is_masked():
    content = MessageContent(
        parts=[{"type": "text", "text": f"Use {KEY}"}], preview=f"Use {KEY[:14]}"
    )
    assert masked(content, KEY).preview == f"Use {MASKED_KEY[:14]}"
