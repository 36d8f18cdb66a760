import threading

from minutebook.stream.relay import Relay


class AfterOneBatch(threading.Event):
    def wait(self, timeout=None):
        self.set()
        return True


def test_a_relay_that_stops_before_its_watermarks_leaves_no_false_hole(feed):
    for _ in range(2):
        feed.write(sessions=6)
        Relay(feed.log.database, feed.log.rows, feed.settings.topic()).run(AfterOneBatch())

    assert feed.read() == feed.positions()
