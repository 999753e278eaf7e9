"""A wake-up call for one sleeper."""

import asyncio


class Bell:
    """Like `asyncio.Event` with a time-out, at a tenth of the memory: there is one for each barrier."""

    __slots__ = ("_rung", "_sleep")

    def __init__(self) -> None:
        self._rung = False
        self._sleep: asyncio.Future[None] | None = None

    def ring(self) -> None:
        self._rung = True
        if self._sleep and not self._sleep.done():
            self._sleep.set_result(None)

    def clear(self) -> None:
        self._rung = False

    async def wait(self, seconds: float) -> None:
        """Returns once it has rung since the last wait, or the time is up."""
        if not self._rung:
            loop = asyncio.get_running_loop()
            self._sleep = loop.create_future()
            timer = loop.call_later(max(seconds, 0.001), self.ring)
            try:
                await self._sleep
            finally:
                timer.cancel()
        self._rung = False
