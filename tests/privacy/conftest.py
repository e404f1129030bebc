from tests.bisecting.conftest import bisected

__all__ = ["bisected"]
