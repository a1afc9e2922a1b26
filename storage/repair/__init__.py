"""Reading a damaged folder, and writing what is left of it as a whole one."""
