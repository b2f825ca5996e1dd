import subprocess
import sys

SLOW_TO_TIDY = """
import threading, time
from multiprocessing.connection import Connection
from loky.backend import resource_tracker
from bench.executors.workers import Worker

def unregister(*arguments, real=resource_tracker.unregister):
    time.sleep(0.2 * threading.current_thread().daemon)
    real(*arguments)

def close(self, real=Connection.close):
    time.sleep(0.2 * (threading.current_thread().name == "QueueFeederThread"))
    real(self)

resource_tracker.unregister, Connection.close = unregister, close
worker = Worker()
print(worker.submit(bool, 1).result())
worker.stop()
time.sleep(0.3)
"""


def test_a_busy_machine_gets_no_warning_of_leaks_at_exit():
    done = subprocess.run([sys.executable, "-c", SLOW_TO_TIDY], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True\n", "")
