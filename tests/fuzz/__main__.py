from tests.fuzz.command import main
from tests.fuzz.targets import TARGETS

raise SystemExit(main(TARGETS))
