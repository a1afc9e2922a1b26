"""The bytes of each kind of file and record. docs/storage-format.md describes them."""
