import io

from corundum.cli import progress
from corundum.training.loop import Epoch, Score


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    screen = Terminal()
    with progress.Display(screen, epochs=2, examples=100) as display:
        display.epoch_done(Epoch(1, 0.5, Score(0.25, 0.875), 1.0))
        display.step_done(50, 0.125)
    for expected in ("epoch 1/2  loss 0.5000", "accuracy 0.8750", "epoch 2/2", "━", "75%", "loss 0.1250", "\x1b[?25h"):
        assert expected in screen.getvalue()


def test_a_log_hears_of_a_long_epoch(monkeypatch):
    now, log = 0, io.StringIO()
    monkeypatch.setattr(progress.time, "perf_counter", lambda: now)
    with progress.Display(log, epochs=1, examples=100) as display:
        for now in (4, 8, 12, 16):
            display.step_done(5 * now, 0.5)
    assert log.getvalue() == "epoch 1/1  60%  loss 0.5000  5 samples/s\n"


def test_text_that_the_stream_cannot_encode_is_escaped():
    log = io.TextIOWrapper(io.BytesIO(), "ascii")
    progress.Display(log, epochs=1, examples=1).say("Bär")
    assert log.buffer.getvalue().strip() == rb"B\xe4r"
