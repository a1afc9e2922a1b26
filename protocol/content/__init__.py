"""The broker's model of a message: names, field tables, properties and errors."""
