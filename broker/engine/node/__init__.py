"""The root of the engine, and how it is rebuilt from what is stored."""
