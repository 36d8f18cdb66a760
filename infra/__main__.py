"""`make cluster`: a scratch PostgreSQL and Kafka, until Ctrl-C."""

import argparse
import signal
import sys
import time

from infra.local_kafka import LocalKafka
from infra.postgres import LocalPostgres
from infra.service import LaunchError

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> int:
    argparse.ArgumentParser("python -m infra", description=__doc__).parse_args()
    for ending in ENDINGS:
        signal.signal(ending, _interrupt)
    print("Starting PostgreSQL and Kafka. The first run downloads Kafka.", file=sys.stderr)
    try:
        with LocalPostgres() as postgres, LocalKafka() as kafka:
            print(f"export MINUTEBOOK_DATABASE_URL={postgres.url}")
            print(f"export MINUTEBOOK_KAFKA_BOOTSTRAP={kafka.bootstrap}", flush=True)
            print(f"Logs: {postgres.log} and {kafka.log}", file=sys.stderr)
            print("Ctrl-C stops both and removes their data.", file=sys.stderr)
            while postgres.pid and kafka.pid:
                time.sleep(0.2)
            raise (kafka if postgres.pid else postgres).failure("exited")
    except LaunchError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 0


def _interrupt(*_: object) -> None:
    # make passes on a signal that this process may also get directly, and the second one must
    # not cut the clean-up short.
    for ending in ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    raise KeyboardInterrupt


if __name__ == "__main__":
    sys.exit(main())
