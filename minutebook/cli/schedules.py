"""`minutebook schedules ...`"""

from minutebook.cli.common import group

app = group("Start runs at set times.")
