"""What MQTT keeps between connections: sessions, wills and retained messages.

It is part of the engine so that it is kept, and expires, even while no listener speaks MQTT.
"""
