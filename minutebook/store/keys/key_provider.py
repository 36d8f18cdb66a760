"""Master keys held by a plugin, in a KMS or an HSM, with a timeout and checks on each call."""

import hmac
import logging
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

from minutebook.domain import errors, limits
from minutebook.store.keys.sealing import KEY_BYTES, Key, WrappedKey

_CHECK_BYTES = 16
_MASTER_ID = re.compile(r"[!-~]{1,512}")
_logger = logging.getLogger("minutebook")


class KeyRefused(Exception):
    """A permanent refusal: the master key is unknown or disabled, or the bytes are wrong.

    Any other exception from a provider is treated as an outage.
    """


class KeyProvider(Protocol):
    """Encrypts small secrets under master keys that it never reveals. It must be thread-safe."""

    def wrap(self, secret: bytes, context: str, /) -> tuple[str, bytes]:
        """Return the id of the current master key, and the secret encrypted under it.

        The id is stored unencrypted, and must change exactly when the master key does.
        """

    def unwrap(self, master_id: str, wrapped: bytes, context: str, /) -> bytes:
        """Return the secret. Raises `KeyRefused` unless all three arguments match one `wrap`."""


class ProvidedKeys:
    """Adapts a provider to `KeyWrapper`, hiding its error messages, which may quote credentials."""

    def __init__(self, name: str, provider: KeyProvider) -> None:
        self.name = name
        self._provider = provider
        self._calls = threading.BoundedSemaphore(limits.KEY_PROVIDER_CALLS.value)
        self._answering = False

    def current_id(self) -> str:
        return self.wrap(Key.generate()).master_id

    def wrap(self, key: Key) -> WrappedKey:
        match self._ask("wrap a key", lambda: self._provider.wrap(key.secret, key.id)):
            case (str(master_id), bytes(wrapped)) if wrapped and _MASTER_ID.fullmatch(master_id):
                if len(wrapped) > limits.WRAPPED_KEY_BYTES.value:
                    raise self._broken(
                        f"returned a key longer than {limits.WRAPPED_KEY_BYTES.name}"
                    )
                if key.secret in wrapped:
                    raise self._broken("returned a key unencrypted")
                return WrappedKey(key.id, f"{self.name}#{master_id}", _check(key) + wrapped)
        raise self._broken("answered wrap with something other than a master key's id and bytes")

    def unwrap(self, wrapped: WrappedKey) -> Key:
        require_provider(wrapped.master_id, self.name)
        key_id, master_id = wrapped.key_id, wrapped.master_id.partition("#")[2]
        check, body = wrapped.wrapped[:_CHECK_BYTES], wrapped.wrapped[_CHECK_BYTES:]
        secret = self._ask(
            f"unwrap a key under {master_id}",
            lambda: self._provider.unwrap(master_id, body, key_id),
        )
        # Verify the answer: content sealed under a wrong key could never be opened again.
        if isinstance(secret, bytes) and len(secret) == KEY_BYTES:
            key = Key(key_id, secret)
            if hmac.compare_digest(_check(key), check):
                return key
        raise self._broken("unwrapped something other than the key that it was given")

    def _ask(self, what: str, call: Callable[[], object]) -> object:
        try:
            answer = self._in_time(call)
        except KeyRefused:
            raise errors.MasterKeyUnavailable(
                f"The key provider {self.name} refuses to {what}. Check that it has this store's "
                "master key, and that this process may use it.",
                problem="is refused",
            ) from None
        except Exception as error:
            # Log once per outage. An outage at start-up is left for the caller to report.
            if self._answering:
                where = {"provider": self.name, "error": type(error).__name__}
                _logger.warning("key_provider_unavailable", extra=where)
            self._answering = False
            cause = type(error).__name__
        else:
            self._answering = True
            return answer
        raise errors.KeyProviderUnavailable(provider=self.name, cause=cause)

    def _in_time(self, call: Callable[[], object]) -> object:
        """Call with a timeout, in a daemon thread so that a hung call cannot block exit."""
        seconds = limits.KEY_PROVIDER_SECONDS.value
        outcome: Future[object] = Future()

        def work() -> None:
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)
            finally:
                self._calls.release()

        if not self._calls.acquire(timeout=seconds):
            raise TimeoutError
        try:
            threading.Thread(target=work, name="minutebook-key-provider", daemon=True).start()
        except RuntimeError:
            self._calls.release()
            raise
        return outcome.result(timeout=seconds)

    def _broken(self, what: str) -> errors.MasterKeyUnavailable:
        return errors.MasterKeyUnavailable(
            f"The key provider {self.name} {what}. Test it with "
            "minutebook.testing.check_key_provider.",
            problem="is kept by a broken provider",
        )


def provider_of(master_id: str) -> str:
    """The plugin that holds a master key, or "" for the key file. Plugin names contain no #."""
    return master_id.partition("#")[0] if "#" in master_id else ""


def require_provider(master_id: str, configured: str) -> None:
    """Raise unless the master key belongs to the configured provider ("" is the key file)."""
    if (provider_name := provider_of(master_id)) == configured:
        return
    setting = f'Set key_provider = "{provider_name}"' if provider_name else "Unset key_provider"
    flag = f"--from-provider {provider_name}" if provider_name else "--from-file"
    raise errors.MasterKeyUnavailable(
        f"This store has keys wrapped by {described(provider_name)}, but this process uses "
        f"{described(configured)}. {setting}, or move the keys with "
        f"'minutebook store rotate-key {flag}'.",
        problem="is kept elsewhere",
    )


def described(provider_name: str) -> str:
    return f"the key provider {provider_name}" if provider_name else "the master key file"


def _check(key: Key) -> bytes:
    """A prefix of the key's commitment. It reveals nothing, as the commitment is in the log."""
    return bytes.fromhex(key.commitment)[:_CHECK_BYTES]
