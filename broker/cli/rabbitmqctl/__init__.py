"""`leveret rabbitmqctl`: RabbitMQ's commands, each as one or two of ours on the control socket.

Scripts read what they print and how they exit, so both are as in RabbitMQ 4.2, even where that is
uneven. To add one, decorate a function of its name with `table.command`.
"""
