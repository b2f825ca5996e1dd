import threading
from contextlib import closing

from milzoo.prefetch import prefetch


def test_results_come_in_order_though_the_work_overlaps():
    second_began = threading.Event()

    def work(number):
        if number == 1:
            second_began.set()
        assert second_began.wait(10)
        return 6 // (3 - number)

    results = list(prefetch(work, range(5), threads=2))
    assert [(n, future.result()) for n, future in results if n != 3] == [
        (0, 2),
        (1, 3),
        (2, 6),
        (4, -6),
    ]
    assert isinstance(results[3][1].exception(), ZeroDivisionError)


def test_it_stays_only_a_few_items_ahead():
    items = iter(range(100))
    with closing(prefetch(str, items, threads=3)) as results:
        next(results)
    assert next(items) == 4
