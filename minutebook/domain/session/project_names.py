"""A project that is named after a git remote, such as `acme/api`, also has the short name `api`."""

from minutebook.domain.session.events import SessionCreated


def short_name(project: str) -> str:
    return project.rpartition("/")[2] or project


def memory_project(origin: SessionCreated) -> str | None:
    """Whose memory a session shares. A workspace has only the short name of its repository."""
    is_editors = origin.runtime == "acp" and origin.key is not None
    is_repository = origin.runtime == "import" or is_editors
    return short_name(origin.project) if origin.project and is_repository else origin.project
