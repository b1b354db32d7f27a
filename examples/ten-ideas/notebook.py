"""Makes a year of temperatures with gaps in it, and then runs each piece of code that is posted to it."""

import contextlib
import io
import math
import random
import statistics
from http.server import BaseHTTPRequestHandler, HTTPServer

DAY = 24 * 60

random.seed(1)
truth = [15 + 8 * math.sin(math.tau * minute / DAY) + random.gauss(0, 0.3) for minute in range(365 * DAY)]
gaps = sorted(random.sample(range(DAY, len(truth) - DAY), 10_000))
readings: list[float | None] = list(truth)
for gap in gaps:
    readings[gap] = None
known = [reading for reading in readings if reading is not None]
mean, median = statistics.fmean(known), statistics.median(known)


def following(at: int) -> float:
    reading = readings[at + 1]
    return following(at + 1) if reading is None else reading


def error() -> float:
    return round(statistics.fmean(abs((readings[at] or 0) - truth[at]) for at in gaps), 2)


class Notebook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(self.rfile.read(int(self.headers["content-length"])), globals())
        self.send_response(200)
        self.end_headers()
        self.wfile.write(printed.getvalue().encode())


HTTPServer(("127.0.0.1", 4000), Notebook).serve_forever()
