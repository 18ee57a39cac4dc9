import time

from privlearn._core.compiled import compiled
from privlearn._core.progress import Deadline


def test_compiling_is_kept_off_the_clock():
    names = {}
    exec("def double(x): return 2 * x", names)  # with no file, it has nowhere to be cached
    double, before = compiled(names["double"]), Deadline.uncounted
    start, deadline = time.monotonic(), Deadline(None)
    assert double(4) == 8
    assert Deadline.uncounted > before
    assert deadline.elapsed <= time.monotonic() - start - (Deadline.uncounted - before)
