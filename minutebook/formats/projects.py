"""Names a session's project after its repository, from what a transcript says about it."""

import re

from minutebook.domain.values import is_identifier

# Where agents and their helpers make worktrees. Each pattern matches a path inside a worktree, and
# its group is a path that ends in the repository's name.
_WORKTREES = [
    re.compile(pattern)
    for pattern in (
        r"(.*?/\.codex/worktrees/[^/]+/[^/]+)",
        r"(.*?/\.(?:cursor|windsurf|superset)/worktrees/[^/]+)/.",
        r"(.*?/(?:conductor/workspaces|\.claude-worktrees|copilot-worktrees)/[^/]+)/.",
        r"((?:/home/[^/]+|(?:\w:)?/Users/[^/]+|/root)/\.(?:[\w-]+/)?worktrees/[^/]+)",
        r"(.+?)/(?:\.[\w-]+/worktrees|\.worktrees|\.conductor)/.",
        r"(.*?[^/._-])(?:\.|-|__)worktrees/.",
    )
]
_URL = re.compile(r"(?:[A-Za-z][\w+.-]*://)?(?P<user>.*@)?(?P<place>[^?#;]*)(?:[?#;][^@]*)?")
_HOST_END = re.compile(r"^([^/:]{2,}):(?:\d+(?=/))?/?")
_HOME = re.compile(
    r"(?:(?:/var|/usr|/export|//wsl[^/]*/[^/]+)?/home|(?:\w:|/mnt/\w)?/Users)/(?P<login>[^/]+)/?"
)
_PERSONAL_PATH = re.compile(r"(?:^|/)(?:~|(?:home|users)/[^/]+/)", re.IGNORECASE)
_LOCAL = re.compile(r"file:|[./~\\]|\w:[/\\]")
_MOST_CHARS = 4096


def project_name(folder: str, remote: str = "") -> str:
    """The remote's path, such as `acme/api`, or else the last part of the repository's root.

    A project is a fact, which analysts see and no erasure removes, so it should name no person. A
    home folder is therefore the project `home`, and a personal remote gives only its last part.
    """
    root = worktree_root(folder) or folder
    home = _HOME.match(path := root.replace("\\", "/"))
    by_folder = "home" if home and home[0] == path else _last_part(root)
    return _remote_path(remote, home["login"] if home else "") or by_folder


def worktree_root(folder: str) -> str:
    """For a folder in a worktree with a well-known layout, a path that ends in its repository."""
    path = folder[:_MOST_CHARS].replace("\\", "/")
    return next((found[1] for layout in _WORKTREES if (found := layout.match(path))), "")


def in_main_checkout(path: str) -> str:
    """For a file in such a worktree, a path that ends in its repository and its place there."""
    for layout in _WORKTREES if "worktrees" in path or "conductor" in path else ():
        if found := layout.match(path):
            # Where a match goes on past its group, it ends in the worktree's own name.
            name_end = path.find("/", found.end()) if found.end() > found.end(1) else found.end()
            return found[1] + path[name_end:] if name_end > 0 else path
    return path


def remote_address(url: str) -> str:
    """A git remote as `host/path`, which is the same over HTTPS and SSH and has no credential.

    Returns "" if it is unclear which part of the URL is the credential.
    """
    parts = _URL.fullmatch(url := url.strip()[:_MOST_CHARS])
    if not parts or re.search(r"\s", url) or re.search(r"[?#;]", parts["user"] or ""):
        return ""
    address = _HOST_END.sub(r"\1/", parts["place"].replace("\\", "/"))
    address = address.rstrip("/").removesuffix(".git").rstrip("/")
    return address if "/" in address and _last_part(address).strip(".") else ""


def _remote_path(url: str, login: str) -> str:
    """Leaves the host out, since an SSH alias or a mirror gives one repository another host."""
    address = remote_address(url)
    if _LOCAL.match(url.strip()) or not address:
        return _last_part(address)
    parts = [it for it in address.split("/") if it]
    parts = parts[":" in url or len(parts) > 2 :]  # Copilot records only `OWNER/NAME`.
    if len(parts) > 2 and parts[0] in ("v3", "scm"):  # Azure's SSH, and Bitbucket's HTTPS.
        del parts[0]
    path = "/".join(it for it in parts if it != "_git")
    is_personal = _PERSONAL_PATH.search(path) or (parts and _is_alike(parts[0], login))
    return path if is_identifier(path) and not is_personal else _last_part(address)


def _is_alike(account: str, login: str) -> bool:
    """Whether two names have the same letters, or one has all the words of the other."""
    one, other = (re.findall(r"[^\W\d_]+", it.casefold()) for it in (account, login))
    alike = "".join(one) == "".join(other) or {*one} <= {*other} or {*other} <= {*one}
    return bool(one and other) and alike


def _last_part(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]
