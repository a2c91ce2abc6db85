"""Where a worker is, in memory that it shares with its parent."""

import mmap


class Breadcrumb:
    def __init__(self) -> None:
        self._page = mmap.mmap(-1, 256)
        self._signal = mmap.mmap(-1, 1)

    @property
    def own_signal(self) -> int:
        """The last that the worker sent to itself, or 0."""
        return self._signal[0]

    @own_signal.setter
    def own_signal(self, number: int) -> None:
        self._signal[0] = number % 256

    def clear(self) -> None:
        self.own_signal = 0
        self._write("")

    @property
    def stage(self) -> str:
        return self.read()[0]

    def compiling(self, stage: str) -> None:
        self._write(f"{stage}\n")

    def running(self, kernel: str) -> None:
        self._write(f"\n{kernel}")

    def read(self) -> tuple[str, str]:
        """The stage, and a phrase for the place."""
        text = self._page[:].partition(b"\0")[0].decode(errors="replace")
        stage, _, kernel = text.partition("\n")
        return stage, f"in {stage}" if stage else f"in kernel {kernel}" if kernel else "at run time"

    def _write(self, text: str) -> None:
        data = text.encode()[:255] + b"\0"
        self._page[: len(data)] = data
