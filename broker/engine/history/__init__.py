"""What a queue with x-history-age remembers: events, and the bodies of messages that have left.

All of it is in lanes beside the queue's own, and is written in the same unit of the log as what it
tells of. So it is synced, mirrored, checked and backed up as messages are, and agrees with them
after a crash.

    Lane numbers   Holds                                                  Module
    256 + p        every message of priority p, under the same number     bodies
    1021           which messages left, and when                          departures
    1020           blocks of events                                       event_log
    1000 to 1016   the index of those blocks                              event_log
"""
