"""RabbitMQ's configuration, as Leveret's settings.

`files` and `terms` bring each of its forms to the keys of rabbitmq.conf. `settings`, `ports` and
`vhosts` take the keys that Leveret honours, and `unsupported` passes over or refuses the rest.
"""
