"""The one source of randomness.

Two releases that share a stream can be subtracted to give the raw data. So an unseeded release
reads the system's cryptographic generator and stores nothing, and a keyed release derives its
stream from everything that tells it apart from another.
"""

from __future__ import annotations

import hashlib
import secrets
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray

from privlearn._core.arrays import Floats
from privlearn.exceptions import ParameterError

_KEY_BYTES = 32
_MOST_BYTES_A_CALL = 1 << 26  # ssl.RAND_bytes takes a C int
_ZEROS = memoryview(bytes(1 << 20))


class Stream:
    """Cryptographic random bytes: the system's without a key, AES-256 in counter mode with one."""

    def __init__(self, key: bytes | None = None) -> None:
        self._key = None if key is None else hashlib.sha256(key).digest()
        self._calls = 0

    def child(self, *context: Any) -> Stream:
        """An independent stream for ``context``: numbers, text, arrays or sequences of them."""
        return Stream(None if self._key is None else _derive(self._key, context))

    def read(self, size: int) -> bytes:
        """The next ``size`` bytes."""
        if size > _MOST_BYTES_A_CALL:
            return self.read(size // 2) + self.read(size - size // 2)
        if self._key is None:
            return ssl.RAND_bytes(size)
        return self._next_call(self._key).update(_zeros(size))

    def _next_call(self, key: bytes) -> CipherContext:
        self._calls += 1
        # The call's number fills the high half of the counter, so no two calls share a block.
        counter = modes.CTR(self._calls.to_bytes(8, "big") + bytes(8))
        return Cipher(algorithms.AES(key), counter).encryptor()

    def word_reader(self, most: int) -> Callable[[int], NDArray[np.uint64]]:
        """One call of ``words``, read up to ``most`` at a time. Each part overwrites the last.

        The system's generator holds Python's global lock, so it only gives a key for the call.
        """
        cipher = self._next_call(self._key or self.read(_KEY_BYTES))
        room = np.empty(most + 2, "<u8")  # the cipher asks for a block to spare

        def read(count: int) -> NDArray[np.uint64]:
            cipher.update_into(_zeros(8 * count), room.view(np.uint8).data)
            return room[:count].astype(np.uint64, copy=False)

        return read

    def words(self, count: int) -> NDArray[np.uint64]:
        """``count`` uniform 64-bit words, read-only."""
        return np.frombuffer(self.read(8 * count), dtype="<u8")

    def uniform(self, count: int) -> Floats:
        """``count`` uniform multiples of 2**-53 in [0, 1)."""
        return (self.words(count) >> np.uint64(11)) * 2.0**-53


@dataclass(frozen=True)
class Ticket:
    """The randomness of one release. Whoever holds a keyed ticket can undo its noise.

    Attributes
    ----------
    key : bytes or None
        None draws from the system on every call.
    position : int or None
        Which chunk of the release this is; None for a release made in one piece.
    paid : bool
        Whether the release was already charged to the ledger.
    paid_to : frozenset of Path
        The ledgers that were charged.
    """

    key: bytes | None = field(default=None, repr=False)
    position: int | None = None
    paid: bool = False
    paid_to: frozenset[Path] = field(default=frozenset(), kw_only=True)

    @classmethod
    def issue(cls, random_state: Any, *, repeatable: bool = False) -> Ticket:
        """A ticket keyed by the seed or, if unseeded but ``repeatable``, by a new secret."""
        seed = check_seed(random_state)
        if seed is not None:
            return cls(_derive(b"privlearn seed", (seed,)))
        return cls(secrets.token_bytes(_KEY_BYTES) if repeatable else None)

    def at(self, position: int) -> Ticket:
        """The ticket of the chunk at ``position``."""
        return replace(self, position=position)

    def stream(self, *context: Any) -> Stream:
        """The stream for ``context``.

        Pass the mechanism's name, every parameter that shapes the noise, and the whole batch.
        Without a key the context is not read, so it costs nothing.
        """
        return Stream(self.key).child(self.position, *context)


def check_seed(random_state: Any) -> int | None:
    """Return the seed. A generator is refused because ``clone`` would copy its state."""
    if random_state is None:
        return None
    if isinstance(random_state, Integral) and not isinstance(random_state, bool):
        return int(random_state)
    raise ParameterError(
        f"random_state must be None or an integer; got a {type(random_state).__name__}. Copies of "
        "a generator repeat its noise. Use None for a real release, an integer for an experiment."
    )


def _zeros(size: int) -> Any:
    return _ZEROS[:size] if size <= len(_ZEROS) else bytes(size)


def _derive(key: bytes, context: tuple[Any, ...]) -> bytes:
    digest = hashlib.sha256()
    _absorb(digest, context)
    return hashlib.blake2b(digest.digest(), key=key, digest_size=_KEY_BYTES).digest()


def _absorb(digest: Any, part: Any) -> None:
    """Feed ``part`` with its kind and length, so that no two contexts give the same bytes."""
    if isinstance(part, np.ndarray) and part.dtype != object:
        digest.update(f"array {part.dtype.str} {part.shape};".encode())
        digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
    elif isinstance(part, (tuple, list, np.ndarray)):
        digest.update(f"sequence {len(part)};".encode())
        for item in part:
            _absorb(digest, item)
    else:
        text = _spell(part).encode(errors="backslashreplace")
        digest.update(b"value %d;%b" % (len(text), text))


def _spell(value: Any) -> str:
    if type(value) in (str, bytes):
        return repr(value)
    if type(value) is float:
        return str(int(value)) if value.is_integer() else value.hex()
    if isinstance(value, Integral):
        return str(int(value))
    if isinstance(value, Real):
        number = float(value)
        return str(int(number)) if number.is_integer() else number.hex()
    return repr(str(value) if isinstance(value, str) else value)
