import weakref

from leveret.broker.engine.core.timers import Timer, Timers
from leveret.storage.sizes import NEVER


def fire_all(timers, now_ms):
    while timers.fire_next(now_ms):
        pass


def test_timers_fire_once_in_due_order_and_never_early():
    timers, fired = Timers(), []
    for due_ms in (30, 10, 20):
        Timer(timers, lambda due_ms=due_ms: fired.append(due_ms)).fire_by(due_ms)
    fire_all(timers, 29)
    assert (fired, timers.next_ms()) == ([10, 20], 30)
    fire_all(timers, 1000)
    assert (fired, timers.next_ms()) == ([10, 20, 30], NEVER)


def test_a_timer_moves_only_to_an_earlier_time():
    timers, fired = Timers(), []
    timer = Timer(timers, lambda: fired.append(True))
    for due_ms in (20, 10, 30):
        timer.fire_by(due_ms)
    assert timers.next_ms() == 10
    fire_all(timers, 1000)
    assert fired == [True]


def test_cancelled_timers_do_not_pile_up_behind_an_earlier_one():
    timers, actions = Timers(), weakref.WeakSet()
    Timer(timers, list).fire_by(1)
    for _ in range(10_000):

        def action():
            raise AssertionError("a cancelled timer fired")

        actions.add(action)
        timer = Timer(timers, action)
        timer.fire_by(1_000_000)
        timer.cancel()
    assert len(actions) < 100
    fire_all(timers, NEVER - 1)
