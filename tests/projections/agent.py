"""Sends random, valid commands, and keeps every event that they produce."""

from itertools import count

CALL_IDS = ("call-1", "call-2", "a call id that is no identifier")
WORDS = ("alder", "birch", "cedar")


class Agent:
    def __init__(self, book, random):
        self.book = book
        self.random = random
        self.log = {}
        self.alive = []
        self._numbers = count(1)
        self._adopt(book.create_session())

    def step(self):
        """Send one command, and return the id of the session that it leaves alive, if any."""
        session_id = self.random.choice([*self.alive, *self.alive[-1:] * 3])
        moves = {self._append: 24, self._update: 3, self._fork: 4, self._clear: 1, self._delete: 1}
        [move] = self.random.choices(list(moves), list(moves.values()))
        move(session_id)
        if session_id not in self.alive:
            return None
        self._catch_up(session_id)
        return session_id

    def _catch_up(self, session_id):
        events = self.log[session_id]
        events += self.book.events(session_id, after_version=len(events))

    def _adopt(self, session):
        self.alive.append(session.id)
        self.log[session.id] = []
        self._catch_up(session.id)

    def _fork(self, session_id):
        last = len(self.log[session_id])
        version = self.random.choice([None, self.random.randint(1, last)])
        self._adopt(self.book.fork_session(session_id, at_version=version))

    def _clear(self, session_id):
        self._adopt(self.book.clear_session(session_id))

    def _delete(self, session_id):
        self.book.delete_session(session_id)
        self.alive.remove(session_id)
        if not self.alive:
            self._adopt(self.book.create_session(self._text()))

    def _update(self, session_id):
        choice = self.random.choice
        self.book.update_session(
            session_id,
            title=choice([None, "", self._text()]),
            archived=choice([None, True, False]),
            labels=choice([None, {}, {"team": self._text()}]),
        )

    def _append(self, session_id):
        kinds = [self._message] * 3 + [self._tool_turn] * 3 + [self._output] * 2
        kinds += [self._usage, self._compaction, self._rewind, self._run]
        self.book.append(session_id, self.random.choice(kinds)(session_id))

    def _message(self, session_id):
        choice = self.random.choice
        return {
            "role": choice(["user", "assistant"]),
            "text": self._text(),
            "parent_id": choice([None, None, None, self._earlier(session_id)]),
            "visibility": choice(["everywhere"] * 6 + ["transcript", "context"]),
        }

    def _tool_turn(self, _session_id):
        """Calls and results that may or may not belong together."""
        sample, randint = self.random.sample, self.random.randint
        calls = [{"type": "tool_call", "call_id": id_} for id_ in sample(CALL_IDS, randint(1, 2))]
        text = self.random.choice(["", self._text()])
        results = [
            {"role": "tool", "parts": [{"type": "tool_result", "call_id": id_, "text": "done"}]}
            for id_ in sample(CALL_IDS, randint(1, 3))
        ]
        turn = [{"role": "assistant", "text": text, "parts": calls}, *results]
        return self.random.choice([turn, turn, turn[:1], results])

    def _output(self, session_id):
        started = self._facts(session_id, "session.output_started", "message_id")
        closed = self._facts(session_id, "session.output_closed", "message_id")
        unclosed = [id_ for id_ in started if id_ not in closed]
        message_id = self.random.choice([*unclosed, *unclosed, f"out-{next(self._numbers)}"])
        entries = [
            {
                "type": "output_chunk",
                "message_id": message_id,
                "text": self._text(),
                "reasoning": self.random.random() < 0.3,
            }
            for _ in range(self.random.randint(1, 2))
        ]
        end = {"type": "output_end", "message_id": message_id}
        return self.random.choice([entries, [*entries, end]])

    def _usage(self, _session_id):
        names = ("input_tokens", "output_tokens", "cache_read_tokens")
        return [
            {
                "type": "usage",
                "usage": {
                    name: self.random.randint(0, 99) for name in self.random.sample(names, 2)
                },
                "response_id": self.random.choice(["", "response-1", "response-2"]),
            }
            for _ in range(2)
        ]

    def _compaction(self, session_id):
        return {"type": "compaction", "text": self._text(), "keep_from": self._earlier(session_id)}

    def _rewind(self, session_id):
        return {"type": "rewind", "to": self._earlier(session_id)}

    def _run(self, session_id):
        started = self._facts(session_id, "session.run_started", "run_id")
        if started == self._facts(session_id, "session.run_ended", "run_id"):
            return {"type": "run_start"}
        return {"type": "run_end", "outcome": self.random.choice(["completed", "failed"])}

    def _facts(self, session_id, event_type, name):
        return [event.facts[name] for event in self.log[session_id] if event.type == event_type]

    def _earlier(self, session_id):
        return self.random.choice(["", *(m.id for m in self.book.transcript(session_id))])

    def _text(self):
        return f"{self.random.choice(WORDS)} {next(self._numbers)}"
