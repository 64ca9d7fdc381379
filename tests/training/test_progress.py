import io

from corundum.training import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    screen = Terminal()
    with progress.ProgressDisplay(screen, epochs=2, batches=100) as display:
        display.report(1, 1, 0.75, 10)
        display.epoch_done({"epoch": 1, "loss": 0.5, "seconds": 1, "validation": {"loss": 0.25, "accuracy": 0.875}})
        display.report(2, 50, 0.125, 1234)
    lines = ("epoch 1/2  loss 0.5000", "accuracy 0.8750", "epoch 2/2", "━", "75%", "1,234 samples/s", "left")
    for expected in (*lines, "\x1b[?25h"):
        assert expected in screen.getvalue()


def test_a_log_hears_of_a_long_epoch_and_of_the_time_left(monkeypatch):
    now, log = 0, io.StringIO()
    monkeypatch.setattr(progress.time, "perf_counter", lambda: now)
    with progress.ProgressDisplay(log, epochs=2, batches=100) as display:
        for now in (4, 8, 12, 16):
            display.report(1, now // 2, 0.5, 5)
    assert log.getvalue() == "epoch 1/2  6%  loss 0.5000  5 samples/s  6:28 left\n"
