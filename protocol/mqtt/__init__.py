"""The packets of MQTT 3.1, 3.1.1 and 5, and how its messages map to the broker's."""
