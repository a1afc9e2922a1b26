"""The connections of MQTT, each with one channel. `engine/mqtt/` has what outlasts them."""
