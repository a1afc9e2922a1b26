"""What the connections of every protocol share. It has no sockets, and reads no clock."""
